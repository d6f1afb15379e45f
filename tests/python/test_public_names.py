"""What a release has made public stays. C++ is held to that by tests/api/public_names_test.cpp.

A fixture stands for a file that a user has, so none is ever written again.
"""

import ast
import json
import shutil

import numpy as np
import pytest

import ferrule
import small_models as models
from public_names import FIXTURES, PINNED, parameters, public_names
from small_models import relative_error


def test_no_public_name_is_gone(program, tmp_path):
    pinned = set(PINNED.read_text().splitlines())
    assert {name.split()[0] for name in pinned} == {"python", "flag", "json"}
    assert sorted(pinned - public_names(program, tmp_path)) == []
    assert all(hasattr(ferrule, name) for name in [*ferrule.__all__, "__version__"])


@pytest.mark.parametrize(
    ("signature", "breaks"),
    [
        ("a, b=1, d=2, *, c=None, e=3", False),
        ("a, b=1", True),
        ("x, b=1, *, c=None", True),
        ("a, b=2, *, c=None", True),
        ("a, d=2, b=1, *, c=None", True),
        ("a, b=1, *, c=None, e", True),
    ],
)
def test_only_an_optional_parameter_is_an_addition(signature, breaks):
    old, new = (
        set(parameters("f", ast.parse(f"def f({text}): ...").body[0]))
        for text in ("a, b=1, *, c=None", signature)
    )
    assert bool(old - new) == breaks


X = np.array([[1, 1], [2, -1]], np.float32)


@pytest.mark.parametrize("name", ["format_1", "format_1_cpu", "format_1_sm_80"])
def test_engines_open_on_any_device(name, device):
    engine = ferrule.load(FIXTURES / f"{name}.engine", device=device)
    np.testing.assert_array_equal(engine.run({"x": X})["y"], [[4, 0], [0, 8]])


def test_an_engine_with_a_super_kernel_keeps_it(device, cli):
    """It holds y = Softmax(Softmax(x), axis 0) as the scope "both", for sm_90."""
    path = FIXTURES / "format_1_super_kernel.engine"
    rows = np.exp(X) / np.exp(X).sum(1, keepdims=True)
    y = ferrule.load(path, device=device).run({"x": X})["y"]
    assert relative_error(y, np.exp(rows) / np.exp(rows).sum(0)) < 1e-5
    assert "both" in json.dumps(json.loads(cli("inspect", path, "--json", "-").stdout))


def test_a_profile_opens():
    assert ferrule.report(FIXTURES / "format_1.ferrule").total_kernel_ns > 0


def test_a_calibration_cache_gives_its_scale():
    """Its scale for x is 1/2, so x is rounded to halves and clipped at 63.5."""
    weights = np.eye(64, dtype=np.float32)
    model = models.model_of("(float[64, 64] x) => (float[64, 64] y) { y = MatMul(x, w) }", w=weights)
    cache = FIXTURES / "format_1.calibration"
    engine = ferrule.build(model.SerializeToString(), device="cpu", precision="int8", calibration_cache=cache)
    y = engine.run({"x": np.resize(np.float32([0.6, 100]), (64, 64))})["y"]
    np.testing.assert_allclose(y, np.resize([0.5, 63.5], (64, 64)), rtol=1e-3)


def test_a_timing_cache_keeps_its_records(cli, tmp_path):
    cache = shutil.copy(FIXTURES / "format_1.timings", tmp_path)
    model = tmp_path / "model.onnx"
    model.write_bytes(models.identity("float").SerializeToString())
    log = cli("trtexec", f"--onnx={model}", "--device=cpu", "--skipInference", f"--timingCacheFile={cache}")
    assert "Loaded 1 record from" in log.stdout + log.stderr
    assert (tmp_path / "format_1.timings").read_bytes() == (FIXTURES / "format_1.timings").read_bytes()
