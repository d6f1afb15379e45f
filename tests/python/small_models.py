"""Small models for the tests of the command line and the Python module."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, parser


def model_of(text, **weights):
    """Parses ONNX's text form. Each node is named after its first output: "y" is made by "y_node"."""
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["": 19]> model {text}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    for node in model.graph.node:
        node.name = f"{node.output[0]}_node"
    return model


def save(path, text, **weights):
    onnx.save(model_of(text, **weights), path)
    return path


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def convolution(batch="N"):
    text = f"""(float[{batch}, 8, 6, 6] x) => (float[{batch}, 16, 6, 6] y) {{
        c = Conv <pads = [1, 1, 1, 1]> (x, w, b)
        y = Relu(c)
    }}"""
    return model_of(text, w=normal(16, 8, 3, 3, seed=1), b=normal(16, seed=2))


def identity(dtype, shape="[2, 3]"):
    return model_of(f"({dtype}{shape} x) => ({dtype}{shape} y) {{ y = Identity(x) }}")


def reduction_over_given_axes():
    """The values of `axes` decide the axis, so the model is compiled for each."""
    return model_of(
        "(float[2, 3, 4] x, int64[1] axes) => (float[A, B] y) { y = ReduceSum <keepdims = 0> (x, axes) }"
    )


def onnx_runtime(model, inputs):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"]).run(None, inputs)


def relative_error(got, want):
    assert got.shape == want.shape
    return np.linalg.norm(got.astype(np.float64) - want) / np.linalg.norm(want)
