"""What a 16-bit engine must keep in float32, since a model's own values would overflow there."""

import numpy as np
import onnx
import pytest

import ferrule
from onnx_cases import floats, parse, run_onnxruntime
from small_models import relative_error

CONSTANTS = """
    last = Constant<value_ints = [-1]>()
    two = Constant<value_float = 2.0>()
    three = Constant<value_float = 3.0>()
    four = Constant<value_float = 4.0>()
    fiftieth = Constant<value_float = 0.02>()
"""
OVER_ROOT_OF_MEAN = "mean = ReduceMean(large, last)  root = Sqrt(mean)  unit = Div(h, root)"
OVER_SUM = "total = ReduceSum(large, last)  unit = Div(large, total)"

# Each takes `h`, whose elements reach a thousand, through a `large` beyond float16 to a `unit` near 1.
NORMS = {
    "rms_norm_by_pow": f"large = Pow(h, two)  {OVER_ROOT_OF_MEAN}",
    "rms_norm_by_mul": f"large = Mul(h, h)  {OVER_ROOT_OF_MEAN}",
    "rms_norm_cast_up": f"""half = Cast<to = 10>(h)  wide = Cast<to = 1>(half)
        large = Pow(wide, two)  {OVER_ROOT_OF_MEAN}""",
    "layer_norm": f"centre = ReduceMean(h, last)  off = Sub(h, centre)  large = Mul(off, off)  {OVER_SUM}",
    "shares_of_squares": f"large = Mul(h, h)  {OVER_SUM}",
    "shares_of_scaled_squares": f"square = Mul(h, h)  large = Mul(square, three)  {OVER_SUM}",
    "shares_of_cubes": f"size = Abs(h)  large = Pow(size, three)  {OVER_SUM}",
    "shares_of_fourth_powers": f"large = Pow(h, four)  {OVER_SUM}",
    "softmax_without_a_maximum": f"small = Mul(h, fiftieth)  large = Exp(small)  {OVER_SUM}",
}


@pytest.mark.parametrize("norm", NORMS)
def test_powers_and_exponentials_do_not_overflow_in_fp16(norm, device):
    model = parse(
        f"""model (float[11, 64] x) => (float[11, 40] y) {{
            {CONSTANTS}  h = MatMul(x, wh)  {NORMS[norm]}  y = MatMul(unit, wy)
        }}""",
        opset=23,
    )
    weights = {"wh": floats(64, 96, seed=1) * 40, "wy": floats(96, 40, seed=2)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, name) for name, v in weights.items())
    feed = {"x": floats(11, 64)}
    assert 600 < np.abs(feed["x"] @ weights["wh"]).max() < 2000
    engine = ferrule.build(model.SerializeToString(), device=device, precision="fp16", effort=0)
    assert relative_error(engine.run(feed)["y"], run_onnxruntime(model, feed)[0]) < 5e-3
