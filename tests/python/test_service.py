"""What a long-lived process needs: threads, other devices, Ctrl-C, and failures that it survives."""

import logging
import os
import resource
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ferrule
import small_models as models
from small_models import normal, onnx_runtime, relative_error


@pytest.fixture(scope="module")
def engine(device):
    return ferrule.build(models.convolution().SerializeToString(), device=device, precision="fp32", effort=0)


def assert_runs_right(runner, seed=0):
    x = normal(1 + seed % 3, 8, 6, 6, seed=seed)
    assert relative_error(runner.run({"x": x})["y"], onnx_runtime(models.convolution(), {"x": x})[0]) < 1e-5


@pytest.mark.parametrize("shared", [False, True])
def test_threads_have_a_context_each_or_take_turns_in_one(engine, shared):
    inputs = [normal(1 + seed % 3, 8, 6, 6, seed=seed) for seed in range(20)]
    expected = [engine.run({"x": x})["y"].tobytes() for x in inputs]
    contexts = [engine.context()] * 4 if shared else [engine.context() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda context: [context.run({"x": x})["y"].tobytes() for x in inputs], contexts)
    assert list(results) == [expected] * 4


def test_goes_to_another_device_and_builds_nothing_where_its_code_fits(engine, tmp_path, caplog):
    with caplog.at_level(logging.WARNING, "ferrule"):
        twin = engine.on_device(engine.device, cache_dir=tmp_path)
    assert (caplog.text, list(tmp_path.iterdir())) == ("", [])
    assert_runs_right(twin)
    on_cpu = engine.on_device("cpu", threads=1)
    assert on_cpu.device == "cpu"
    assert_runs_right(on_cpu)
    with pytest.raises(ferrule.Error, match=r"GPU|driver"):
        engine.on_device("cuda:99")


def test_survives_running_out_of_memory(device):
    text = "(float[N, 1] a, float[1, N] b) => (float[N, N] y) { y = Add(a, b) }"
    engine = ferrule.build(models.model_of(text).SerializeToString(), device=device, effort=0)
    # The result would take 16 TB, so the request fails without taking any memory from others.
    huge = np.zeros(2_000_000, np.float32)
    with pytest.raises(ferrule.Error, match="memory" if device == "cpu" else "out of GPU memory"):
        engine.run({"a": huge[:, None], "b": huge[None]})
    x = normal(5)
    np.testing.assert_array_equal(engine.run({"a": x[:, None], "b": x[None]})["y"], x[:, None] + x)


def test_survives_running_out_of_memory_between_steps(device):
    text = """(float[N, 2] a, float[2, N] b) => (float[N, 2] y) {
        square = MatMul(a, b)
        bent = Tanh(square)
        y = MatMul(bent, a)
    }"""
    engine = ferrule.build(
        models.model_of(text).SerializeToString(), device=device, precision="fp32", effort=0
    )
    for rows in (5, 2_000_000, 5):
        a = normal(rows, 2)
        if rows == 5:
            assert relative_error(engine.run({"a": a, "b": a.T})["y"], np.tanh(a @ a.T) @ a) < 1e-5
            continue
        with pytest.raises(ferrule.Error, match="memory" if device == "cpu" else "out of GPU memory"):
            engine.run({"a": a, "b": a.T})


def test_survives_a_full_disk_and_keeps_the_old_file(engine, tmp_path):
    with pytest.raises(ferrule.Error, match="No space left on device"):
        engine.save("/dev/full")
    path = tmp_path / "model.engine"
    path.write_bytes(b"old")
    # A limit on the size of files makes a write fail midway, as a disk that fills up does.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(ferrule.Error, match=r"cannot write .*model\.engine"):
            engine.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
    engine.save(path)
    assert_runs_right(ferrule.load(path, device=engine.device))


@pytest.fixture
def ctrl_c_interrupts():
    """A background job starts with SIGINT ignored, and Python then leaves it so."""
    former = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, former)


@pytest.mark.usefixtures("ctrl_c_interrupts")
def test_ctrl_c_stops_a_build_which_lets_other_threads_run(engine, tmp_path):
    """The build waits for its model in a pipe, which a thread fills only after it has pressed Ctrl-C."""
    pipe, cache = tmp_path / "model.onnx", tmp_path / "cache"
    os.mkfifo(pipe)

    def press_ctrl_c_and_send():
        with pipe.open("wb") as file:
            signal.raise_signal(signal.SIGINT)
            file.write(models.convolution().SerializeToString())

    sender = threading.Thread(target=press_ctrl_c_and_send)
    sender.start()
    with pytest.raises(KeyboardInterrupt):
        ferrule.build(pipe, device="cpu", target="sm_90", effort=0, cache_dir=cache)
    sender.join()
    assert not cache.exists(), "the build went on to compile kernels"
    assert_runs_right(engine)


@pytest.mark.parametrize("work", ["engine.run({'x': x})", "ferrule.build(model, device=device, effort=0)"])
def test_a_process_exits_cleanly_while_daemon_threads_work(device, tmp_path, work):
    (tmp_path / "m.onnx").write_bytes(models.convolution().SerializeToString())
    script = f"""
import sys, threading, ferrule, numpy
model, device = sys.argv[1:]
engine, x = ferrule.build(model, device=device, effort=0), numpy.ones((64, 8, 6, 6), "float32")
started = threading.Barrier(3)
def loop():
    {work}
    started.wait()
    while True:
        {work}
for _ in range(2):
    threading.Thread(target=loop, daemon=True).start()
started.wait()
{work}
"""
    command = [sys.executable, "-c", script, tmp_path / "m.onnx", device]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (result.returncode, result.stderr) == (0, "")
