"""Tensors of over 2^31 elements, and models of over 2 GB. Each test takes up to 16 GB of memory."""

import numpy as np
import onnx
import pytest

import ferrule
from onnx_cases import build, parse

pytestmark = pytest.mark.slow

ROWS, COLUMNS = 2**19 + 3, 4099


def pattern(rows, columns):
    """Its period divides neither size, nor 2^31, so a wrapped offset reads another value."""
    return np.resize(np.arange(251, dtype=np.uint8), (rows, columns))


@pytest.mark.parametrize("shape", [f"{ROWS}, {COLUMNS}", "rows, columns"])
def test_maps_reductions_and_gathers_reach_every_element(device, shape):
    model = parse(f"""
        large (uint8[{shape}] x, int64[3] picks)
            => (uint8[?, ?] flipped, uint8[?, ?] picked, int32[?] sums) {{
            last = Constant<value_ints = [-1]>()
            first = Constant<value_ints = [-9223372036854775807]>()
            rows_axis = Constant<value_ints = [0]>()
            flipped = Slice(x, last, first, rows_axis, last)
            picked = Gather(x, picks)
            wide = Cast<to = 6>(x)
            sums = ReduceSum<keepdims = 0>(wide, last)
        }}""")
    x = pattern(ROWS, COLUMNS)
    assert x.size > 2**31
    picks = np.array([0, ROWS - 2, -1])
    outputs = build(model, device).run({"x": x, "picks": picks})
    assert np.array_equal(outputs["flipped"], x[::-1])
    assert np.array_equal(outputs["picked"], x[picks])
    assert np.array_equal(outputs["sums"], x.sum(axis=1, dtype=np.int32))


def test_a_product_writes_every_element(device):
    model = parse("""
        large (float16[rows, 8] x) => (float16[rows, 4104] y) {
            y = MatMul(x, w)
        }""")
    weights = (pattern(8, 4104) % 7).astype(np.float16)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    x = (pattern(ROWS, 8) % 5).astype(np.float16)
    y = build(model, device).run({"x": x})["y"]
    assert y.size > 2**31
    for rows in (slice(0, None, 997), slice(-2000, None)):
        assert np.array_equal(y[rows], x[rows].astype(np.float32) @ weights.astype(np.float32))


def test_a_model_of_over_two_gigabytes_builds_saves_and_loads(device, tmp_path):
    table = pattern(ROWS, COLUMNS)
    table.tofile(tmp_path / "table.bin")
    model = parse("large (int64[2] picks) => (uint8[2, ?] y) { y = Gather(table, picks) }")
    tensor = model.graph.initializer.add(name="table", data_type=onnx.TensorProto.UINT8, dims=table.shape)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="table.bin")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    ferrule.build(tmp_path / "model.onnx", device=device, effort=0).save(tmp_path / "model.engine")
    picks = np.array([ROWS - 1, 5])
    outputs = ferrule.load(tmp_path / "model.engine", device=device).run({"picks": picks})
    assert np.array_equal(outputs["y"], table[picks])
    for file in tmp_path.iterdir():
        file.unlink()
