"""Arrays of other libraries, outputs that the caller gives, and what is known of outputs before a run."""

import gc

import numpy as np
import pytest

import ferrule
import small_models as models
from array_libraries import CuPy, Foreign, Jax, NumPy, OnlyDLPack, Torch, TorchOnHost
from small_models import normal

WEIGHTS = np.round(normal(32, 32, seed=1) * 2)
every_library = pytest.mark.parametrize(
    "library", [NumPy, OnlyDLPack, Torch, TorchOnHost, CuPy, Jax], indirect=True
)
writable_libraries = pytest.mark.parametrize("library", [NumPy, Torch, CuPy], indirect=True)


@pytest.fixture
def library(request, device):
    return request.param(device)


def build(text, device, **weights):
    model = models.model_of(text, **weights).SerializeToString()
    return ferrule.build(model, device=device, precision="fp32", effort=0)


@pytest.fixture(scope="module")
def engine(device):
    text = """(float[N, 32] x, float[N, 32] b) => (float[N, 32] y, bool[N, 32] positive) {
        p = MatMul(x, w)
        y = Add(p, b)
        zero = Constant <value_float = 0.0> ()
        positive = Greater(x, zero)
    }"""
    return build(text, device, w=WEIGHTS)


def case(rows, seed=0):
    """Small whole numbers, so that every order of summation gives exactly `y`."""
    x, b = np.round(normal(2, rows, 32, seed=seed) * 3)
    return x, b, x @ WEIGHTS + b


@every_library
def test_results_are_of_the_callers_kind_and_outlive_later_runs_and_the_engine(engine, library):
    cases = [case(rows, seed) for seed, rows in enumerate([3, 0, 1] + [3] * 40)]
    context = engine.on_device(engine.device).context()
    results = [context.run({"x": library.put(x), "b": library.put(b)}) for x, b, _ in cases]
    del context
    gc.collect()
    for (x, _, y), result in zip(cases, results, strict=True):
        assert list(result) == ["y", "positive"]
        np.testing.assert_array_equal(library.get(result["y"]), y, strict=True)
        np.testing.assert_array_equal(library.get(result["positive"]), x > 0, strict=True)


@writable_libraries
def test_takes_strided_and_unaligned_arrays(engine, library):
    x, b, y = case(5)
    shifted = library.put(np.append(np.float32(0), b))[1:].reshape(5, 32)
    result = engine.run({"x": library.put(x.T.copy()).T, "b": shifted})
    np.testing.assert_array_equal(library.get(result["y"]), y)


@writable_libraries
def test_later_runs_see_each_arrays_own_type_strides_and_shape(engine, library):
    # A context's first runs go another way than those after them.
    context, (x, b, y) = engine.context(), case(32)
    dense = {"x": library.put(x), "b": library.put(b)}
    for _ in range(3):
        for inputs in (dense, dense | {"x": library.put(x.T.copy()).T}):
            np.testing.assert_array_equal(library.get(context.run(inputs)["y"]), y)
        with pytest.raises(ferrule.Error, match="'x' is int32"):
            context.run(dense | {"x": library.put(x.astype(np.int32))})
        with pytest.raises(ferrule.Error, match="no engine takes"):
            context.run(dense | {"x": library.put(x.astype(np.complex64))})
        with pytest.raises(ferrule.Error, match="16x64"):
            context.run(dense | {"x": dense["x"].reshape(16, 64)})


@writable_libraries
@pytest.mark.parametrize("offset", [0, 1, 64])
def test_writes_a_given_output_and_nothing_around_it(engine, library, offset):
    x, b, y = case(5)
    memory = library.put(np.full(y.size + 128, -7, np.float32))
    target = memory[offset : offset + y.size].reshape(y.shape)
    result = engine.run({"x": library.put(x), "b": library.put(b)}, {"y": target})
    assert result["y"] is target
    np.testing.assert_array_equal(library.get(result["positive"]), x > 0)
    np.testing.assert_array_equal(library.get(memory), np.insert(np.full(128, -7), offset, y.ravel()))


@writable_libraries
def test_an_output_may_take_the_place_of_an_input(engine, library):
    x, b, y = case(300)
    inputs = {"x": library.put(x), "b": library.put(b)}
    result = engine.run(inputs, {"y": inputs["x"]})
    np.testing.assert_array_equal(library.get(inputs["x"]), y)
    np.testing.assert_array_equal(library.get(result["positive"]), x > 0)


@pytest.mark.parametrize("library", [Torch, CuPy, Jax], indirect=True)
def test_kinds_mix(engine, library):
    x, b, y = case(4)
    np.testing.assert_array_equal(library.get(engine.run({"x": library.put(x), "b": b})["y"]), y)
    target = np.zeros_like(y)
    engine.run({"x": library.put(x), "b": Foreign(library.put(b))}, {"y": target})
    np.testing.assert_array_equal(target, y)


def test_jax_never_cuts_an_output_to_32_bits(device):
    library = Jax(device)
    engine = build("(float[2] x) => (int64[2] y) { y = Cast<to = 7>(x) }", device)
    inputs = {"x": library.put(np.float32([3, 2**40]))}
    with pytest.raises(ferrule.Error, match="jax_enable_x64"):
        engine.run(inputs)
    library.jax.config.update("jax_enable_x64", True)
    try:
        assert library.get(engine.run(inputs)["y"]).tolist() == [3, 2**40]
    finally:
        library.jax.config.update("jax_enable_x64", False)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ({"z": np.zeros((2, 32), np.float32)}, "no output 'z'; it has 'y' and 'positive'"),
        ({"y": np.zeros((1, 32), np.float32)}, "'y' is float32 of shape 2x32, but .* of shape 1x32"),
        ({"y": np.zeros((2, 32), np.float16)}, "given for it is float16"),
        ({"y": np.zeros((32, 2), np.float32).T}, "not contiguous"),
        ({"y": read_only(np.zeros((2, 32), np.float32))}, "cannot be written"),
        ({"y": Foreign(np.zeros((2, 32), np.float32))}, "written in place"),
        ({"y": (both := np.zeros((2, 32), np.float32)), "positive": both.view(bool)[:1]}, "overlap"),
        ([np.zeros((2, 32), np.float32)], "must be a dict"),
    ],
)
def test_refuses_wrong_outputs_and_stays_usable(engine, outputs, message):
    x, b, y = case(2)
    with pytest.raises(ferrule.Error, match=message):
        engine.run({"x": x, "b": b}, outputs)
    np.testing.assert_array_equal(engine.run({"x": x, "b": b})["y"], y)


@pytest.mark.parametrize(
    ("x", "message"),
    [(normal(32, 2).T, "not contiguous"), (np.zeros((2, 32), np.complex64), "no engine takes")],
)
def test_refuses_what_dlpack_can_hold_and_an_engine_cannot(engine, x, message):
    with pytest.raises(ferrule.Error, match=message):
        engine.run({"x": Foreign(x), "b": normal(2, 32)})


def test_torch_tensors_may_be_bfloat16_need_gradients_or_be_lazily_negated(device):
    torch = Torch(device).torch
    engine = ferrule.build(models.identity("bfloat16").SerializeToString(), device=device)
    x = torch.randn(2, 3, dtype=torch.bfloat16, device=device, requires_grad=True)
    # A context's first run goes another way than those after it.
    for form in (x, x, torch._neg_view(x), x.T.contiguous().T, torch.nn.Parameter(x), x.repeat(2, 1)[2:]):
        assert torch.equal(engine.run({"x": form})["y"], form)
        assert torch.equal(engine.context().run({"x": form})["y"], form)
    for wrong in (x.detach().to_sparse(), x.to("meta"), x.to(torch.complex64)):
        with pytest.raises(ferrule.Error, match="input 'x'"):
            engine.run({"x": wrong})
    with pytest.raises(ferrule.Error, match="negated"):
        engine.run({"x": x}, {"y": torch._neg_view(torch.empty_like(x))})


def test_knows_the_outputs_before_a_run(engine):
    assert [output.shape for output in engine.outputs()] == [(None, 32)] * 2
    assert engine.outputs({"b": (7, 32)}) == (
        ferrule.Output("y", np.dtype(np.float32), (7, 32)),
        ferrule.Output("positive", np.dtype(bool), (7, 32)),
    )
    with pytest.raises(ferrule.Error, match=r"makes 'N' \(axis 0\) 2"):
        engine.outputs({"b": (7, 32), "x": (2, 32)})


@every_library
def test_sizes_that_depend_on_data(device, library):
    text = """(float[N] x) => (float[K] y) {
        zero = Constant <value_float = 0.0> ()
        keep = Greater(x, zero)
        y = Compress(x, keep)
    }"""
    engine = build(text, device)
    assert engine.outputs({"x": (9,)})[0].shape == (None,)
    for x in (normal(9), normal(9, seed=1), -np.ones(9, np.float32)):
        np.testing.assert_array_equal(library.get(engine.run({"x": library.put(x)})["y"]), x[x > 0])


@writable_libraries
def test_values_that_decide_an_axis(device, library):
    engine = ferrule.build(models.reduction_over_given_axes().SerializeToString(), device=device, effort=0)
    with pytest.raises(ferrule.Error, match="not known before a run"):
        engine.outputs()
    x = np.round(normal(2, 3, 4) * 3)
    for axis in (0, 2, 0):
        result = engine.run({"x": library.put(x), "axes": library.put(np.array([axis]))})
        np.testing.assert_array_equal(library.get(result["y"]), x.sum(axis))
