"""Runs that are queued on a stream of the caller's. All need a GPU."""

import ctypes
import gc

import numpy as np
import pytest

import ferrule
import small_models as models
from array_libraries import CuPy, Foreign, Jax, Torch
from small_models import normal, onnx_runtime, relative_error

streamed_libraries = pytest.mark.parametrize("library", [Torch, CuPy], indirect=True)
WIDTH = 256


@pytest.fixture(scope="module")
def device(device):
    if device == "cpu":
        pytest.skip("streams need a GPU")
    return device


@pytest.fixture
def library(request, device):
    return request.param(device)


def layers():
    text = f"""(float[N, {WIDTH}] x) => (float[N, {WIDTH}] y) {{
        a = MatMul(x, u)
        b = Relu(a)
        c = MatMul(b, v)
        d = Tanh(c)
        e = MatMul(d, u)
        y = Add(e, x)
    }}"""
    return models.model_of(text, u=normal(WIDTH, WIDTH, seed=1) / 16, v=normal(WIDTH, WIDTH, seed=2) / 16)


@pytest.fixture(scope="module")
def engine(device):
    """Its matrix kernels reach the input and the output through tensor maps, where the GPU has them."""
    return ferrule.build(layers().SerializeToString(), device=device, effort=0)


def cases(engine, count, rows=64):
    """Runs repeat their bits, so every way to run must give exactly these results."""
    inputs = [normal(rows, WIDTH, seed=seed) for seed in range(count)]
    results = [engine.run({"x": x})["y"] for x in inputs]
    assert relative_error(results[0], onnx_runtime(layers(), {"x": inputs[0]})[0]) < 2e-3
    return list(zip(inputs, results, strict=True))


@streamed_libraries
def test_a_run_takes_its_place_on_the_current_stream_without_waiting(engine, library):
    [(x, y)] = cases(engine, 1)
    context = engine.context()
    with library.new_stream():
        source, late = library.put(x), library.put(np.zeros_like(x))
        for _ in range(8):
            late[...] = 0
            result = context.run({"x": late})["y"] * 2
        library.stall()
        late[...] = source
        result = context.run({"x": late})["y"] * 2
        late[...] = 0
        assert library.is_busy()
        np.testing.assert_array_equal(library.get(result), 2 * y)


@streamed_libraries
def test_runs_of_a_context_follow_one_another_across_streams(engine, library):
    pairs = cases(engine, 12, rows=4096)
    inputs = [library.put(x) for x, _ in pairs]
    streams = [library.new_stream() for _ in pairs]
    context, results = engine.context(), []
    context.run({"x": inputs[0]})
    context.wait()
    with streams[0]:
        library.stall()
    for stream, x in zip(streams, inputs, strict=True):
        with stream:
            results.append(context.run({"x": x})["y"])
    context.wait()
    for stream in streams:
        with stream:
            assert not library.is_busy()
    for result, (_, y) in zip(results, pairs, strict=True):
        np.testing.assert_array_equal(library.get(result), y)


@pytest.mark.filterwarnings("ignore:ExternalStream is deprecated")
def test_a_stream_may_be_destroyed_after_its_run(engine, device):
    library, driver = CuPy(device), ctypes.CDLL("libcuda.so.1")
    pairs = cases(engine, 12)
    arrays = [(library.put(x), library.put(np.zeros_like(y))) for x, y in pairs]
    library.cupy.cuda.Device().synchronize()
    context = engine.context()
    for x, y in arrays:
        handle = ctypes.c_void_p()
        assert driver.cuStreamCreate(ctypes.byref(handle), 1) == 0
        with library.cupy.cuda.ExternalStream(handle.value):
            context.run({"x": x}, {"y": y})
        assert driver.cuStreamDestroy_v2(handle) == 0
    context.wait()
    for (_, result), (_, y) in zip(arrays, pairs, strict=True):
        np.testing.assert_array_equal(library.get(result), y)


@streamed_libraries
def test_a_graph_follows_ever_new_addresses_while_earlier_runs_are_queued(engine, library):
    pairs = cases(engine, 40)
    inputs = [library.put(x) for x, _ in pairs]
    library.stall()
    results = [engine.run({"x": x})["y"] for x in inputs]
    for result, (_, y) in zip(results, pairs, strict=True):
        np.testing.assert_array_equal(library.get(result), y)


def test_waits_for_arrays_of_another_library(engine, device):
    torch, cupy = Torch(device), CuPy(device)
    [(x, y)] = cases(engine, 1)
    source, late, target = cupy.put(x), cupy.put(np.zeros_like(x)), torch.put(np.zeros_like(y))
    torch.torch.cuda.synchronize()
    with cupy.new_stream():
        cupy.stall()
        late[...] = source
        result = engine.run({"x": Foreign(late)})["y"]
    assert result.shape == y.shape
    target[...] = torch.torch.from_dlpack(result)
    np.testing.assert_array_equal(torch.get(target), y)


def test_the_memory_of_a_result_is_not_used_again_while_an_unknown_stream_reads_it(engine, device):
    library = Torch(device)
    pairs = cases(engine, 2)
    first, second = (Foreign(library.put(x)) for x, _ in pairs)
    context, copy = engine.context(), library.put(pairs[1][1])
    result = library.torch.from_dlpack(context.run({"x": first})["y"])
    with library.new_stream():
        library.stall()
        copy[...] = result
    del result
    context.run({"x": second})
    library.torch.cuda.synchronize()
    np.testing.assert_array_equal(library.get(copy), pairs[0][1])


def test_jax_arrays_that_are_still_being_computed(engine, device):
    library = Jax(device)
    [(x, y)] = cases(engine, 1)
    slowly = library.jax.jit(lambda a: library.jax.lax.fori_loop(0, 2000, lambda _, b: b[::-1], a))
    np.testing.assert_array_equal(library.get(engine.run({"x": slowly(library.put(x))})["y"]), y)


@pytest.fixture(scope="module")
def lookup(device):
    model = models.model_of("(int64[2] i) => (float[2, 4] y) { y = Gather(table, i) }", table=normal(3, 4))
    return ferrule.build(model.SerializeToString(), device=device, effort=0)


@streamed_libraries
def test_a_failure_on_the_gpu_surfaces_once_in_wait_or_in_a_later_run(lookup, library):
    wrong, right = ({"i": library.put(np.array(indices))} for indices in ([0, 3], [2, 0]))
    lookup.run(wrong)
    with pytest.raises(ferrule.Error, match=r"^index out of range in node 'y_node'"):
        lookup.wait()
    library.get(lookup.run(wrong)["y"])
    with pytest.raises(ferrule.Error, match=r"an earlier run failed.*'y_node'"):
        lookup.run(right)
    np.testing.assert_array_equal(library.get(lookup.run(right)["y"]), normal(3, 4)[[2, 0]])
    lookup.wait()


def test_results_are_ordinary_tensors_of_pytorchs_allocator(engine, device):
    torch = Torch(device).torch
    x = torch.zeros(64, WIDTH, device=device)
    gc.collect()
    for _ in range(2):
        before = torch.cuda.memory_allocated()
        y = engine.run({"x": x})["y"]
        assert torch.cuda.memory_allocated() == before + x.nbytes
        assert y.stride() == x.stride()
        del y


def test_a_run_may_be_part_of_the_callers_graph(engine, device):
    library = Torch(device)
    pairs = cases(engine, 3)
    context, x = engine.context(), library.put(pairs[0][0])
    context.run({"x": x})
    graph = library.torch.cuda.CUDAGraph()
    with library.torch.cuda.graph(graph):
        result = context.run({"x": x})["y"]
        with pytest.raises(ferrule.Error, match="run it once before"):
            context.run({"x": x.repeat(100, 1)})
    context.run({"x": x.repeat(100, 1)})
    gc.collect()
    for values, y in pairs:
        x[...] = library.put(values)
        graph.replay()
        np.testing.assert_array_equal(library.get(result), y)


def test_the_cpu_refuses_arrays_on_a_gpu(engine, device):
    with pytest.raises(ferrule.Error, match="'x' is on a GPU, but the engine is on the CPU"):
        engine.on_device("cpu").run({"x": Torch(device).put(normal(1, WIDTH))})
