"""Writes the model of the soak: one small transformer layer, open in its batch and its length.

python benchmarks/soak/model.py build/soak.onnx
"""

import sys

import numpy as np
import onnx
from onnx import numpy_helper, parser

WIDTH = 64
TEXT = f"""<ir_version: 9, opset_import: ["": 20]>
layer (float[batch, length, {WIDTH}] x) => (float[batch, length, {WIDTH}] y, float[batch, 1, {WIDTH}] mean) {{
    q = MatMul(x, wq)
    k = MatMul(x, wk)
    keys = Transpose <perm = [0, 2, 1]> (k)
    scores = MatMul(q, keys)
    weights = Softmax(scores)
    mixed = MatMul(weights, x)
    residual = Add(mixed, x)
    normal = LayerNormalization(residual, gain)
    wide = MatMul(normal, w1)
    bent = Gelu(wide)
    y = MatMul(bent, w2)
    axis = Constant <value_ints = [1]> ()
    mean = ReduceMean(y, axis)
}}"""


def make_model() -> onnx.ModelProto:
    model = parser.parse_model(TEXT)
    random = np.random.default_rng(0)
    arrays = {name: random.standard_normal((WIDTH, WIDTH)) / 16 for name in ("wq", "wk", "w1", "w2")}
    arrays["gain"] = random.uniform(0.5, 1.5, WIDTH)
    for name, array in arrays.items():
        model.graph.initializer.append(numpy_helper.from_array(array.astype(np.float32), name))
    return model


if __name__ == "__main__":
    onnx.save(make_model(), sys.argv[1])
