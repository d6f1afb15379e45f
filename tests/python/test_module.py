"""The Python module."""

import logging
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper

import ferrule
import ferrule.backend
import small_models as models
from small_models import normal, onnx_runtime, relative_error


@pytest.fixture(scope="module")
def engine(device):
    return ferrule.build(models.convolution().SerializeToString(), device=device, precision="fp32", effort=0)


def expected(x):
    return onnx_runtime(models.convolution(), {"x": x})[0]


def test_describes_itself(engine, device):
    assert engine.inputs == (ferrule.Input("x", np.dtype(np.float32), (None, 8, 6, 6)),)
    assert engine.output_names == ("y",)
    assert engine.device.startswith(device)


def test_runs_any_batch_and_keeps_earlier_results(engine):
    inputs = [normal(batch, 8, 6, 6, seed=seed) for seed, batch in enumerate((1, 3, 3, 2))]
    outputs = [engine.run({"x": x})["y"] for x in inputs]
    for x, y in zip(inputs, outputs, strict=True):
        assert relative_error(y, expected(x)) < 1e-5
        assert y.flags.writeable
    assert engine.run({"x": normal(0, 8, 6, 6)})["y"].shape == (0, 16, 6, 6)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "form",
    [np.asfortranarray, unaligned, lambda x: x.astype(">f4"), lambda x: np.repeat(x, 2, axis=3)[..., ::2]],
)
def test_takes_any_layout_in_memory(engine, form):
    x = normal(2, 8, 6, 6)
    np.testing.assert_array_equal(engine.run({"x": form(x)})["y"], engine.run({"x": x})["y"])


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("bool", bool), ("uint64", np.uint64), ("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16)],
)
@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_passes_types_and_scalars_through_as_copies(device, name, dtype, shape):
    x = np.ones(shape, dtype)
    model = models.identity(name, str(list(shape)) if shape else "")
    y = ferrule.build(model.SerializeToString(), device=device).run({"x": x})["y"]
    assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())
    assert not np.shares_memory(x, y)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "input 'x' is missing"),
        ({"X": normal(1, 8, 6, 6)}, "no input 'X'; it has 'x'"),
        ({"x": np.zeros((1, 8, 6, 6))}, "'x' is float64, but the engine takes float32"),
        ({"x": np.zeros((1, 8, 6, 6), np.complex64)}, "'x' is complex64"),
        ({"x": normal(1, 8, 6, 7)}, "has shape 1x8x6x7, but the engine takes Nx8x6x6"),
        ({"x": None}, "not numbers"),
        ({"x": [[1], [2, 3]]}, "no array"),
        ([normal(1, 8, 6, 6)], "takes a dict"),
    ],
)
def test_refuses_wrong_inputs_and_stays_usable(engine, inputs, message):
    with pytest.raises(ferrule.Error, match=message):
        engine.run(inputs)
    x = normal(1, 8, 6, 6)
    assert relative_error(engine.run({"x": x})["y"], expected(x)) < 1e-5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "half"}, "precision 'half' is not known"),
        ({"precision": "int4"}, "is not known"),
        ({"device": "gpu"}, "device 'gpu' is not known"),
        ({"effort": 6}, "from 0 to 5"),
        ({"effort": "3"}, "effort must be an integer, not '3'"),
        ({"threads": 2**40}, "threads is 1099511627776, which is out of range"),
        ({"device": 0}, "device must be a string such as 'cpu'"),
        ({"precision": np.float16}, "precision must be a string such as 'fp16'"),
        ({"keep_fp32": [1]}, "keep_fp32 must be a glob"),
        ({"cache_dir": 1}, "cache_dir must be a path"),
        ({"max_error": "small"}, "max_error must be a number"),
        ({"best": "no"}, "best must be True or False"),
        ({"shapes": {"x": (1.5, 8)}}, "shapes must be like"),
        ({"shapes": {"x": (-1, 8, 6, 6)}}, "size outside"),
        ({"keep_fp32": ["absent*"]}, "no ONNX node matches 'absent\\*'"),
    ],
)
def test_refuses_wrong_options(options, message):
    with pytest.raises(ferrule.Error, match=message):
        ferrule.build(models.convolution().SerializeToString(), **{"device": "cpu"} | options)


def test_a_range_of_shapes_is_kept_in_the_file(device, tmp_path):
    ranges = {"min_shapes": {"x": (2, 8, 6, 6)}, "max_shapes": {"x": (4, 8, 6, 6)}}
    ferrule.build(models.convolution().SerializeToString(), device=device, effort=0, **ranges).save(
        tmp_path / "e"
    )
    loaded = ferrule.load(tmp_path / "e", device=device)
    assert loaded.run({"x": normal(4, 8, 6, 6)})["y"].shape == (4, 16, 6, 6)
    with pytest.raises(ferrule.Error, match="from 2 to 4"):
        loaded.run({"x": normal(5, 8, 6, 6)})


def test_an_engine_needs_none_of_its_files_any_more(device, tmp_path):
    w, x = normal(300, 300), normal(2, 300)
    model = models.model_of(
        "(float[2, 300] x) => (float[2, 300] y, float[300, 300] w) { y = MatMul(x, w) }", w=w
    )
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights.bin")
    built = ferrule.build(tmp_path / "m.onnx", device=device, precision="fp32")
    (tmp_path / "weights.bin").write_bytes(bytes(w.nbytes))
    built.save(tmp_path / "m.engine")
    loaded = ferrule.load(tmp_path / "m.engine", device=device)
    (tmp_path / "m.engine").write_bytes(b"")
    for engine in (built, loaded):
        outputs = engine.run({"x": x})
        assert list(outputs) == ["y", "w"]
        assert relative_error(outputs["y"], x @ w) < 1e-5
        np.testing.assert_array_equal(outputs["w"], w)


def test_threads_share_an_engine(engine):
    inputs = [normal(1 + seed % 3, 8, 6, 6, seed=seed) for seed in range(40)]
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda x: engine.run({"x": x})["y"], inputs))
    for x, y in zip(inputs, outputs, strict=True):
        np.testing.assert_array_equal(y, engine.run({"x": x})["y"])


def test_specialises_on_values_that_decide_an_axis(device, tmp_path, caplog):
    with caplog.at_level(logging.WARNING, "ferrule"):
        built = ferrule.build(models.reduction_over_given_axes().SerializeToString(), device=device)
    assert "the values of 'axes' decide" in caplog.text
    x, axes = normal(2, 3, 4), np.zeros(1, np.int64)
    for engine in (built, None):
        built.save(tmp_path / "m.engine")
        runner = engine or ferrule.load(tmp_path / "m.engine", device=device)
        for axes[0] in (0, 2, 0, 1, -1):
            np.testing.assert_allclose(runner.run({"x": x, "axes": axes})["y"], x.sum(axes[0]), atol=1e-5)
        with pytest.raises(ferrule.Error, match="y_node"):
            runner.run({"x": x, "axes": np.array([7])})


def test_backend_runs_models_and_nodes(device):
    x = normal(1, 8, 6, 6)
    assert ferrule.backend.supports_device(device.upper())
    assert not ferrule.backend.supports_device("TPU")
    outputs = ferrule.backend.run_model(models.convolution(), [x], device.upper())
    assert relative_error(outputs["y"], expected(x)) < 1e-5
    (clipped,) = ferrule.backend.run_node(
        helper.make_node("Clip", ["x", "", "top"], ["y"]), [x, np.float32(0)], device
    )
    np.testing.assert_array_equal(clipped, np.minimum(x, 0))
