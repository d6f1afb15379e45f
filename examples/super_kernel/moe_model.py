"""Writes a mixture-of-experts decode block with seeded weights, using only NumPy and ONNX.

    python examples/super_kernel/moe_model.py moe.onnx

It has three layers. Each routes 4 tokens to 2 of its 16 experts, which are SwiGLU networks in int8. Metadata
on the nodes marks the small operators on either side of the experts' first product as super kernels:

    sk1         a router: norm, quantise, gate and top-k
    sk3, sk5    a router behind the layer before's weighted sum; sk5's gate has a bias
    sk2, sk4    SwiGLU and quantise, beside the experts' shares and the means of their load; equal
    sk6         the same, with an option

The grouped products fill the GPU by themselves, and are faster as launches of their own.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

TOKENS = 4
WIDTH = 1024
EXPERTS = 16
INNER_WIDTH = 256
CHOSEN = 2
LAYERS = 3


class Writer:
    """Collects nodes and weights. A node and its output have one name, which starts with `prefix`."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)
        self.prefix = ""
        self.metadata: dict[str, str] = {}

    def enter_scope(self, name: str, prefix: str, options: str = "") -> None:
        self.prefix = prefix
        self.metadata = {"ferrule.super_kernel": name, "ferrule.super_kernel_options": f"strict=1:{options}"}

    def leave_scope(self, prefix: str) -> None:
        self.prefix = prefix
        self.metadata = {}

    def constant(self, values: ArrayLike, dtype: type = np.float32) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(values, dtype), f"weight{len(self.weights)}"))
        return self.weights[-1].name

    def integers(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def outputs(self, operator: str, names: list[str], *inputs: str, **attributes: Any) -> list[str]:
        outputs = [self.prefix + name for name in names]
        self.nodes.append(helper.make_node(operator, inputs, outputs, outputs[0], **attributes))
        for key, value in self.metadata.items():
            self.nodes[-1].metadata_props.add(key=key, value=value)
        return outputs

    def node(self, operator: str, name: str, *inputs: str, **attributes: Any) -> str:
        return self.outputs(operator, [name], *inputs, **attributes)[0]


def rms_norm(w: Writer, x: str) -> str:
    mean = w.node("ReduceMean", "norm/mean", w.node("Mul", "norm/square", x, x), w.integers(-1))
    root = w.node("Sqrt", "norm/root", w.node("Add", "norm/floor", mean, w.constant(1e-6)))
    gain = w.constant(w.random.uniform(0.8, 1.2, WIDTH))
    return w.node("Mul", "norm/gain", w.node("Div", "norm/divide", x, root), gain)


def quantise_rows(w: Writer, x: str) -> tuple[str, str]:
    """Gives int8 values, and the scale of each row."""
    largest = w.node("ReduceMax", "quantise/largest", w.node("Abs", "quantise/size", x), w.integers(-1))
    floored = w.node("Max", "quantise/floor", largest, w.constant(1e-12))
    scale = w.node("Mul", "quantise/scale", floored, w.constant(1 / 127))
    steps = w.node("Div", "quantise/divide", x, scale)
    return w.node("QuantizeLinear", "quantise/round", steps, w.constant(1), w.constant(0, np.int8)), scale


def gate(w: Writer, x: str, has_bias: bool) -> tuple[str, str, str]:
    """Gives each token's scores, the best of them, and the experts that have those."""
    weights = w.constant(w.random.standard_normal((WIDTH, EXPERTS)) / np.sqrt(WIDTH))
    logits = w.node("MatMul", "gate/logits", x, weights)
    if has_bias:
        logits = w.node("Add", "gate/bias", logits, w.constant(0.1 * w.random.standard_normal(EXPERTS)))
    scores = w.node("Softmax", "gate/scores", logits)
    best, chosen = w.outputs("TopK", ["gate/best", "gate/chosen"], scores, w.integers(CHOSEN))
    return scores, best, chosen


def expert_load(w: Writer, scores: str, chosen: str) -> str:
    """What a server balances experts by: the mean score of each, and the part of the picks that it got."""
    picks = w.node("Reshape", "load/picks", chosen, w.integers(-1, 1))
    is_picked = w.node("Equal", "load/is_picked", picks, w.integers(*range(EXPERTS)))
    hits = w.node("Cast", "load/hits", is_picked, to=TensorProto.FLOAT)
    mean_score = w.node("ReduceMean", "load/mean_score", scores, w.integers(0))
    mean_hits = w.node("ReduceMean", "load/mean_hits", hits, w.integers(0))
    both = w.node("Concat", "load/both", mean_score, mean_hits, axis=0)
    return w.node("Transpose", "load/by_expert", both)


def grouped_product(w: Writer, name: str, x: tuple[str, str], chosen: str, shape: tuple[int, int]) -> str:
    """Multiplies quantised rows by their experts' matrices, and dequantises: [tokens, chosen, 1, columns]."""
    real = w.random.standard_normal((EXPERTS, *shape), np.float32) / np.sqrt(shape[0])
    scales = np.abs(real).max(axis=1, keepdims=True) / 127
    matrices = w.node("Gather", f"{name}/matrices", w.constant(np.rint(real / scales), np.int8), chosen)
    column_scales = w.node("Gather", f"{name}/scales", w.constant(scales), chosen)
    sums = w.node("MatMulInteger", f"{name}/product", x[0], matrices)
    floats = w.node("Cast", f"{name}/floats", sums, to=TensorProto.FLOAT)
    return w.node("Mul", f"{name}/dequantise", w.node("Mul", f"{name}/by_row", floats, x[1]), column_scales)


def swiglu(w: Writer, up: str) -> str:
    opening, value = w.outputs("Split", ["swiglu/opening", "swiglu/value"], up, axis=-1, num_outputs=2)
    swish = w.node("Mul", "swiglu/swish", opening, w.node("Sigmoid", "swiglu/sigmoid", opening))
    return w.node("Mul", "swiglu/product", swish, value)


def weigh(w: Writer, results: str, shares: str) -> str:
    factors = w.node("Unsqueeze", "weigh/shares", shares, w.integers(2, 3))
    return w.node("Mul", "weigh/product", results, factors)


def mix(w: Writer, x: str, weighted: str) -> str:
    by_column = w.node("Transpose", "mix/by_column", weighted, perm=[0, 2, 3, 1])
    total = w.node("ReduceSum", "mix/total", by_column, w.integers(-1), keepdims=0)
    return w.node("Add", "mix/residual", x, w.node("Squeeze", "mix/rows", total, w.integers(1)))


def make_model() -> onnx.ModelProto:
    w = Writer()
    x = "tokens"
    loads = []
    weighted = ""
    for layer in range(LAYERS):
        is_last = layer == LAYERS - 1
        w.enter_scope(f"sk{2 * layer + 1}", f"/layer{layer}/router/")
        x = mix(w, x, weighted) if layer > 0 else x
        normal = rms_norm(w, x)
        quantised = quantise_rows(w, w.node("Unsqueeze", "rows", normal, w.integers(1, 2)))
        scores, best, chosen = gate(w, normal, has_bias=is_last)

        w.leave_scope(f"/layer{layer}/experts/")
        up = grouped_product(w, "up", quantised, chosen, (WIDTH, 2 * INNER_WIDTH))

        w.enter_scope(f"sk{2 * layer + 2}", f"/layer{layer}/between/", "early-start=0" if is_last else "")
        inner = quantise_rows(w, swiglu(w, up))
        shares = w.node("Div", "shares", best, w.node("ReduceSum", "shares/total", best, w.integers(-1)))
        load = expert_load(w, scores, chosen)
        loads.append(helper.make_tensor_value_info(load, TensorProto.FLOAT, [EXPERTS, 2]))

        w.leave_scope(f"/layer{layer}/experts/")
        weighted = weigh(w, grouped_product(w, "down", inner, chosen, (INNER_WIDTH, WIDTH)), shares)
    x = mix(w, x, weighted)
    tokens, result = (
        helper.make_tensor_value_info(n, TensorProto.FLOAT, [TOKENS, WIDTH]) for n in ("tokens", x)
    )
    graph = helper.make_graph(w.nodes, "moe_decode", [tokens], [result, *loads], w.weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 19)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Writes a mixture-of-experts decode block.")
    parser.add_argument("output", type=Path)
    onnx.save(make_model(), parser.parse_args().output)
