"""`ferrule run`: the files that it reads and writes."""

import io
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import small_models as models
from small_models import normal

X = normal(2, 3)


@pytest.fixture
def run(cli, device, tmp_path, monkeypatch):
    """Runs a model on --input requests. Returns the first output, if there is one, and stderr."""
    monkeypatch.chdir(tmp_path)

    def run_model(model, *requests, status=0, options=()):
        onnx.save(model, "m.onnx")
        inputs = [word for request in requests for word in ("--input", request)]
        result = cli("run", *inputs, "m.onnx", "-o", "out", "--device", device, *options, status=status)
        assert Path("out").exists() or status != 0
        return None if status else np.load("out/output_0.npy"), result.stderr

    return run_model


def write_npy_version(path, version):
    with open(path, "wb") as file:
        np.lib.format.write_array(file, X, version)


WRITERS = {
    "c.npy": lambda path: np.save(path, X),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(X)),
    "big_fortran.npy": lambda path: np.save(path, np.asfortranarray(X.astype(">f4"))),
    "version2.NPY": lambda path: write_npy_version(path, (2, 0)),
    "version3 without extension": lambda path: write_npy_version(path, (3, 0)),
    "stored.npz": lambda path: np.savez(path, X),
    "packed.npz": lambda path: np.savez_compressed(path, other=X + 1, x=X),
    "tensor.pb": lambda path: onnx.save_tensor(numpy_helper.from_array(X, "any"), path),
    "a=b.bin": X.tofile,
}


@pytest.mark.parametrize("name", WRITERS)
def test_reads_every_format(run, name):
    WRITERS[name](name)
    y, messages = run(models.identity("float", "[N, 3]"), f"x={name}")
    np.testing.assert_array_equal(y, X, strict=True)
    assert messages == ""


@pytest.mark.parametrize(
    ("name", "dtype"), [("bool", bool), ("int8", "i1"), ("uint64", "u8"), ("float16", "f2")]
)
@pytest.mark.parametrize("shape", [(), (1,), (0, 2)])
def test_writes_every_type_and_shape(run, name, dtype, shape):
    x = np.ones(shape, dtype)
    np.save("x.npy", x)
    y, _ = run(models.identity(name, str(list(shape)) if shape else ""), "x.npy")
    np.testing.assert_array_equal(y, x, strict=True)


def test_files_may_name_their_inputs(run):
    model = models.model_of("(float[2, 3] a, float[2, 3] b) => (float[2, 3] y) { y = Sub(a, b) }")
    np.savez("both.npz", b=X, a=3 * X)
    np.testing.assert_array_equal(run(model, "both.npz")[0], 3 * X - X)
    np.save("a.npy", X)
    onnx.save_tensor(numpy_helper.from_array(2 * X, "b"), "b.pb")
    np.testing.assert_array_equal(run(model, "b.pb", "a=a.npy")[0], -X)
    assert "say which one 'a.npy' is for" in run(model, "a.npy", status=1)[1]
    assert "'a' is given twice" in run(model, "both.npz", "a=a.npy", status=1)[1]
    assert "no input 'c'; it has 'a' and 'b'" in run(model, "c=a.npy", status=1)[1]


@pytest.mark.parametrize(
    ("name", "given", "wanted"),
    [
        ("float", np.array([0.1, np.inf]), np.array([0.1, np.inf], np.float32)),
        ("float16", np.array([0.1, -2.0]), np.array([0.1, -2.0], np.float16)),
        ("bfloat16", np.array([1.001, 2.0], np.float32), np.array([1.0, 2.0], np.float32)),
        ("int32", np.array([-(2**31), 5]), np.array([-(2**31), 5], np.int32)),
        ("int64", np.array([1, 200], np.uint8), np.array([1, 200])),
    ],
)
def test_converts_with_a_notice(run, name, given, wanted):
    np.save("x.npy", given)
    y, messages = run(models.identity(name, "[2]"), "x.npy")
    np.testing.assert_array_equal(y, wanted, strict=True)
    assert f"note: converted input 'x' from {given.dtype}" in messages


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("int32", np.array([1, 2**31]), "holds 2147483648 (element 1), which does not fit the int32"),
        ("uint64", np.array([1, -1]), "holds -1"),
        ("int64", np.array([1, 2**63], np.uint64), "holds 9223372036854775808"),
        ("float16", np.array([1.0, 1e5]), "holds 100000"),
        ("int64", np.array([1.0, 2.0]), "is float64, but the engine takes int64"),
        ("float", np.array([1, 2], np.uint8), "is uint8, but the engine takes float32"),
        ("float", np.ones(3, np.float32), "has shape 3, but the engine takes 2"),
        ("float", np.ones(2, np.complex64), "its type '<c8'"),
        ("float", np.array([None, 1]), "Python objects"),
        ("float", np.ones(2, "f4,f4"), "records"),
        ("bool", np.array([1, 2], np.uint8).view(bool), "holds the byte 2"),
    ],
)
def test_refuses_what_would_lose_or_invent_values(run, name, given, message):
    np.save("x.npy", given)
    assert message in run(models.identity(name, "[2]"), "x.npy", status=1)[1]


def test_refuses_damaged_and_unknown_files(run):
    array, archive, foreign = io.BytesIO(), io.BytesIO(), io.BytesIO()
    np.save(array, X)
    np.savez(archive, x=X)
    with zipfile.ZipFile(foreign, "w") as file:
        file.writestr("data.pkl", "")
    for name, content, message in [
        ("cut.npy", array.getvalue()[:-1], "needs 6 elements of float32, but it has 23 bytes"),
        ("header.npy", array.getvalue()[:40], "cut off"),
        ("huge.npy", array.getvalue().replace(b"(2, 3), }          ", b"(9999999999, 9999)}"), "needs"),
        ("cut.npz", archive.getvalue()[:-30], "cut off"),
        ("altered.npz", archive.getvalue().replace(X.tobytes(), (X + 1).tobytes()), "checksum"),
        ("torch.pt", foreign.getvalue(), "'data.pkl', which is no array"),
        ("short.bin", X.tobytes()[:-4], "has 20 bytes, but input 'x' of shape 2x3 needs 6 elements"),
        ("text.csv", b"1.0,2.0,3.0\n4.0,5.0,6.0\n", "cannot tell what 'text.csv' holds"),
    ]:
        Path(name).write_bytes(content)
        error = run(models.identity("float", "[N, 3]"), name, status=1)[1]
        assert name in error and message in error


def test_a_raw_file_needs_a_shape_where_two_sizes_are_open(run):
    X.tofile("x.raw")
    model = models.identity("float", "[N, M]")
    assert "give it with --shape" in run(model, "x.raw", status=1)[1]
    np.testing.assert_array_equal(run(model, "x.raw", options=("--shape", "x:3x2"))[0], X.reshape(3, 2))


def test_an_engine_that_waits_for_values_takes_them_from_files(cli, device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(models.reduction_over_given_axes(), "m.onnx")
    np.savez("in.npz", x=normal(2, 3, 4), axes=[1])
    cli("build", "m.onnx", "-o", "m.engine", "--device", device)
    cli("run", "m.engine", "--input", "in.npz", "-o", "out")
    np.testing.assert_allclose(np.load("out/output_0.npy"), normal(2, 3, 4).sum(1), atol=1e-5)
    for command in ("bench", "check", "inspect"):
        assert "--input" in cli(command, "m.engine", status=1).stderr
        cli(command, "m.engine", "--input", "in.npz", *(("--duration", 0) if command == "bench" else ()))


def test_an_engine_that_waits_for_sizes_needs_only_a_shape(cli, device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models.save("m.onnx", "(float[N, 3] x) => (float[] y) { y = Squeeze(x) }")
    cli("build", "m.onnx", "-o", "m.engine", "--device", device)
    assert "'y' float32 3\n" in cli("inspect", "m.engine", "--shape", "x:1x3").stdout
    assert "Passed" in cli("check", "m.engine", "--shape", "x:2x3").stdout
    assert "1x3" in cli("bench", "m.engine", "--iterations", 1).stdout
    np.save("x.npy", X)
    cli("run", "m.onnx", "--input", "x.npy", "-o", "out", "--device", device)
    np.testing.assert_array_equal(np.load("out/output_0.npy"), X)
