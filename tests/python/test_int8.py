"""Building in int8: where scales come from, and which layers take them."""

import itertools
import json
import re
import struct

import numpy as np
import onnx
import pytest

import ferrule
from quantized_models import quantize_with_onnx_runtime, residual_network, small_images
from small_models import model_of, normal, onnx_runtime, relative_error, save

INT8 = ("--precision", "int8")
CALIBRATED = (*INT8, "--calibration-data", "samples")
IMAGES = small_images(16, seed=1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(residual_network(), "m.onnx")
    np.save("x.npy", IMAGES)
    (tmp_path / "samples").mkdir()
    for i, image in enumerate(IMAGES):
        np.save(f"samples/{i:02}.npy", image[None])


@pytest.fixture
def on_device(cli, device):
    return lambda *words, **options: cli(*words, "--device", device, **options)


@pytest.fixture
def output_of(on_device):
    def run(model, *flags):
        on_device("run", model, "--input", "x.npy", "-o", "out", *flags)
        return np.load("out/output_0.npy")

    return run


@pytest.fixture
def steps_of(on_device):
    return lambda *words: json.loads(on_device("inspect", *words, "--json", "-").stdout)["steps"]


def reasons_in(steps):
    return {step["onnx_nodes"][0]: step["why_not_int8"] for step in steps if step["why_not_int8"]}


def scales_in(path):
    with open(path) as cache:
        entries = [line.strip().rsplit(": ", 1) for line in cache][1:]
    return {name: struct.unpack(">f", bytes.fromhex(digits))[0] for name, digits in entries}


def test_placeholders_are_marked_and_not_checked(on_device, output_of):
    assert "PLACEHOLDERS" in on_device("build", "m.onnx", "-o", "m.engine", *INT8, "--effort", 0).stderr
    timed = on_device("bench", "m.engine", "--iterations", 1, "--warmup", 0, "--json", "-")
    assert "PLACEHOLDERS" in timed.stderr and "not checked" in timed.stderr
    assert json.loads(timed.stdout)["relative_error"] is None
    assert json.loads(on_device("inspect", "m.engine", "--json", "-").stdout)["placeholder_scales"]
    assert "cannot be checked" in on_device("check", "m.engine", status=1).stderr
    (want,) = onnx_runtime("m.onnx", {"x": IMAGES})
    assert relative_error(output_of("m.engine"), want) < 0.3, "activations are neither saturated nor zero"


def test_tensors_between_layers_are_int8(cli):
    flags = ("--target", "sm_90", "--effort", 0, "--shape", "x:2x3x24x24")
    steps = json.loads(cli("inspect", "m.onnx", *CALIBRATED, *flags, "--json", "-").stdout)["steps"]
    assert [step["int8"] for step in steps if step["kind"] in ("conv", "matmul")] == [True] * 7
    assert not any(step["converts"] for step in steps[1:])
    by_node = {node: step for step in steps if step["kind"] != "map" for node in step["onnx_nodes"]}
    assert by_node["b2_node"] is by_node["b_sum_node"] is by_node["b_node"]
    pixels = 2 * 12 * 12
    assert by_node["pooled_node"]["bytes"] == (4 * pixels + pixels) * 32
    # Its input, the other branch, its result and its weights, with room for some floats a channel.
    assert by_node["skip_node"]["bytes"] <= pixels * (32 + 64 + 64) + 64 * (32 + 12)


def test_an_engine_keeps_its_scales(cli):
    cli("build", "m.onnx", "-o", "m.engine", *CALIBRATED, "--keep-fp16", "a1_node", "--target", "cpu")
    options = {"precision": "int8", "calibration_data": "samples", "keep_fp16": "a1_node"}
    want = ferrule.build("m.onnx", device="cpu", **options).run({"x": IMAGES})["y"]
    np.testing.assert_array_equal(ferrule.load("m.engine").run({"x": IMAGES})["y"], want)


def test_bench_and_check_pass_calibrated_and_quantised_models(on_device):
    quantize_with_onnx_runtime("m.onnx", "q.onnx", "x", IMAGES)
    for model in (("m.onnx", *CALIBRATED), ("q.onnx",), ("q.onnx", *INT8)):
        timed = on_device("bench", *model, "--effort", 0, "--iterations", 1, "--warmup", 0)
        assert "warning" not in timed.stderr and "PLACEHOLDERS" not in timed.stderr
        on_device("check", *model, "--effort", 0)


@pytest.mark.parametrize(("wrong_by", "status"), [(1, 0), (20, 1)])
def test_check_lets_quantised_outputs_round_the_other_way(on_device, tmp_path, wrong_by, status):
    text = "(float[64] x) => (uint8[64] y) { y = QuantizeLinear(x, scale, zero) }"
    save("p.onnx", text, scale=np.array(0.05, np.float32), zero=np.array(128, np.uint8))
    (want,) = onnx_runtime("p.onnx", {"x": normal(64)})
    want[::4] += wrong_by
    (tmp_path / "data").mkdir()
    onnx.save_tensor(onnx.numpy_helper.from_array(normal(64)), "data/input_0.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(want), "data/output_0.pb")
    on_device("check", "p.onnx", "--data", "data", status=status)


def test_a_cache_gives_the_engine_that_wrote_it(output_of, tmp_path):
    written = output_of("m.onnx", *CALIBRATED, "--calibration-cache", "c", "--effort", 0)
    text = (tmp_path / "c").read_text()
    assert text.startswith("TRT-")
    as_saved = text + "(Unnamed Layer* 4) [Constant]_output: 0\nonnx::mask: 7F800000\n\n"
    (tmp_path / "c").write_bytes(as_saved.replace("\n", "\r\n").encode("utf-8-sig"))
    np.testing.assert_array_equal(
        output_of("m.onnx", *INT8, "--calibration-cache", "c", "--effort", 0), written
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x: 3c010204\n", "is no calibration cache"),
        ("TRT-8XXX-MinMaxCalibration\nx: 3c01\n", "line 2"),
        ("TRT-8XXX-MinMaxCalibration\nx: 0.007\n", "line 2"),
        ("TRT-8XXX-MinMaxCalibration\nx: bc010204\n", "negative"),
        ("TRT-8XXX-MinMaxCalibration\nx: 3c010204\nx: 3c010205\n", "line 3"),
        ("TRT-8XXX-MinMaxCalibration\nother: 3c010204\n", "another model"),
    ],
)
def test_a_bad_cache_is_refused(cli, tmp_path, text, message):
    (tmp_path / "c").write_text(text)
    assert message in cli("inspect", "m.onnx", *INT8, "--calibration-cache", "c", status=1).stderr


def test_a_cache_never_replaces_another_file(cli):
    assert (
        "not replaced"
        in cli("inspect", "m.onnx", *CALIBRATED, "--calibration-cache", "x.npy", status=1).stderr
    )
    np.testing.assert_array_equal(np.load("x.npy"), IMAGES)


@pytest.mark.parametrize(
    ("method", "low", "high"), [("minmax", 30, 30), ("percentile", 4, 5), ("entropy", 3, 6)]
)
def test_only_minmax_follows_an_outlier(cli, method, low, high):
    save("p.onnx", "(float[N, 64] x) => (float[N, 8] y) { y = MatMul(x, w) }", w=normal(64, 8))
    samples = normal(8192, 64)
    samples[5, 5] = -30
    np.save("p.npy", samples)
    flags = ("--calibration-data", "p.npy", "--calibration-method", method, "--calibration-cache", "c")
    cli("inspect", "p.onnx", *INT8, *flags, "--device", "cpu")
    assert low <= round(scales_in("c")["x"] * 127, 3) <= high


def test_samples_are_regrouped_to_a_fixed_batch(cli):
    onnx.save(residual_network(batch=5), "fixed.onnx")
    flags = (*INT8, "--calibration-method", "minmax", "--device", "cpu")
    cli("inspect", "m.onnx", *flags, "--calibration-data", "x.npy", "--calibration-cache", "whole")
    np.save("samples/03.npy", IMAGES[3])
    cli("inspect", "fixed.onnx", *flags, "--calibration-data", "samples", "--calibration-cache", "rows")
    assert scales_in("rows") == pytest.approx(scales_in("whole"), rel=1e-5)


@pytest.mark.parametrize(
    ("sample", "message"), [(IMAGES[:1, :2], "shape"), (IMAGES[:0], "empty"), (IMAGES[:1] * np.nan, "NaN")]
)
def test_a_bad_sample_is_named(cli, sample, message):
    np.save("samples/07.npy", sample)
    error = cli("inspect", "m.onnx", *CALIBRATED, status=1).stderr
    assert "07.npy" in error and message in error


def test_inspect_says_why_a_layer_left_int8(steps_of, on_device, tmp_path):
    (tmp_path / "c").write_text("TRT-8600-EntropyCalibration2\nx: 3d010204\npooled: 3d010204\na: 3d010204\n")
    flags = (*INT8, "--calibration-cache", "c", "--keep-fp32", "b1_*", "--keep-fp16", "skip_*", "--effort", 0)
    reasons = reasons_in(steps_of("m.onnx", *flags))
    assert sorted(reasons.values()) == [
        "it is kept in fp16",
        "it is kept in fp32",
        "its input 'a1_lit' has no scale",
        "its input 'b1' has no scale",
        "its input 'mean' has no scale",
    ]
    text = on_device("inspect", "m.onnx", *flags).stdout
    assert "2 of 7 products" in text and "not in int8: it is kept in fp32" in text and "Conversions" in text


def test_a_recurrent_model_keeps_its_loop_in_floats(output_of, steps_of):
    text = "(float[T, 2, 32] x) => (float[T, 1, 2, 16] y) { y = LSTM <hidden_size = 16> (x, w, r) }"
    save("p.onnx", text, w=normal(1, 64, 32, seed=1) / 6, r=normal(1, 64, 16, seed=2) / 4)
    np.save("x.npy", normal(9, 2, 32))
    flags = (*INT8, "--calibration-data", "x.npy", "--effort", 0)
    (want,) = onnx_runtime("p.onnx", {"x": normal(9, 2, 32)})
    assert relative_error(output_of("p.onnx", *flags), want) < 0.03
    steps = steps_of("p.onnx", *flags)
    assert sum(step["int8"] for step in steps) == 1 and "has no scale" in reasons_in(steps)["y_node"]


def test_max_error_keeps_only_the_layer_that_needs_it(steps_of, output_of, on_device):
    # One huge channel, which the next layer ignores, takes the range from all others.
    first, second = normal(32, 32, seed=1), normal(32, 32, seed=2)
    first[:, 0] *= 300
    second[0] = 0
    text = "(float[N, 32] x) => (float[N, 32] y) { a = MatMul(x, u)  b = MatMul(a, v)  y = MatMul(b, w) }"
    model = model_of(text, u=first, v=second, w=normal(32, 32, seed=3))
    onnx.save(model, "p.onnx")
    np.save("x.npy", normal(64, 32))
    (want,) = onnx_runtime(model, {"x": normal(64, 32)})
    flags = (*INT8, "--calibration-data", "x.npy", "--effort", 0)
    assert relative_error(output_of("p.onnx", *flags), want) > 0.3
    assert relative_error(output_of("p.onnx", *flags, "--max-error", 0.03), want) <= 0.03
    assert reasons_in(steps_of("p.onnx", *flags, "--max-error", 0.03)) == {"b_node": "it is kept in fp16"}
    assert "cannot be met" in on_device("inspect", "p.onnx", *flags, "--max-error", 1e-6, status=1).stderr


def test_max_error_finds_the_fewest_layers_where_their_errors_cancel(caplog):
    # The twins `a` and `b` are the worst alone, and harmless together.
    text = """(float[N, 32] x) => (float[N, 32] y) {
        a = MatMul(x, u)  b = MatMul(x, minus_u)  c = MatMul(x, v)  d = MatMul(x, w)
        y = Sum(a, b, c, d)
    }"""
    u, x = 4 * normal(32, 32, seed=1), normal(64, 32)
    path = save("p.onnx", text, u=u, minus_u=-u, v=normal(32, 32, seed=2), w=normal(32, 32, seed=3) / 4)
    np.save("x.npy", x)
    (want,) = onnx_runtime(path, {"x": x})

    def error_of(**options):
        engine = ferrule.build(path, device="cpu", precision="int8", calibration_data="x.npy", **options)
        return relative_error(engine.run({"x": x})["y"], want)

    layers = [f"{name}_node" for name in "abcd"]
    subsets = [kept for size in range(5) for kept in itertools.combinations(layers, size)]
    errors = {kept: error_of(keep_fp16=kept) for kept in subsets}
    assert errors["a_node",] > errors[()]
    for limit in (
        1.01 * error for error in errors.values() if errors[subsets[-1]] <= error < errors[()] / 1.02
    ):
        fewest = min(len(kept) for kept, error in errors.items() if error <= limit)
        caplog.clear()
        assert error_of(max_error=limit) <= limit
        assert f"with {fewest} of 4 layers kept in fp16 for it; no fewer would do" in caplog.text


@pytest.mark.parametrize("target", ["cpu", "sm_75", "sm_86", "sm_90"])
def test_a_product_is_int8_by_its_operands_and_not_by_its_residual(cli, target):
    text = """(float[64, 32] x, uint8[64, 64] r) => (float[64, 64] y, float[64, 32] z) {
        floats = MatMul(x, w)  residual = DequantizeLinear(r, scale, zero)  y = Add(floats, residual)
        left = DequantizeLinear(r, scale, zero)  right = DequantizeLinear(v, scale)
        integers = MatMul(left, right)  z = Add(integers, x)
    }"""
    v = (normal(64, 32) * 20).astype(np.int8)
    save("p.onnx", text, w=normal(32, 64), v=v, scale=np.array(0.05, np.float32), zero=np.array(0, np.uint8))
    steps = json.loads(cli("inspect", "p.onnx", "--target", target, "--effort", 0, "--json", "-").stdout)[
        "steps"
    ]
    by_node = {node: step for step in steps for node in step["onnx_nodes"]}
    assert by_node["floats_node"] is by_node["y_node"] and by_node["integers_node"] is by_node["z_node"]
    assert by_node["integers_node"]["int8"] and not by_node["floats_node"]["int8"]
    assert by_node["floats_node"]["why_not_int8"] and len(steps) == 2


def test_best_keeps_what_it_measured_to_be_fastest(on_device, steps_of, output_of):
    flags = ("--best", "--calibration-data", "samples", "--effort", 0)
    notice = on_device("build", "m.onnx", "-o", "m.engine", *flags).stderr
    found = re.search(
        r"takes (\S+) us with (\d) of 7 layers .* against (\S+) in int8 and (\S+) in fp16", notice
    )
    chosen, kept, in_int8, in_fp16 = map(float, found.groups())
    assert chosen <= min(in_int8, in_fp16)
    assert sum(step["int8"] for step in steps_of("m.engine")) == 7 - kept
    assert relative_error(output_of("m.engine"), onnx_runtime("m.onnx", {"x": IMAGES})[0]) < 0.03


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--calibration-data", "samples"), "need the precision int8"),
        ((*INT8, "--max-error", 0.1), "needs calibration data"),
        ((*CALIBRATED, "--max-error", "nan"), "must be over 0"),
        ((*CALIBRATED, "--calibration-method", "best"), "minmax, percentile or entropy"),
    ],
)
def test_wrong_usage(cli, flags, message):
    assert message in cli("inspect", "m.onnx", *flags, status=2).stderr
