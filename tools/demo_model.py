"""Writes a ResNet-50 with seeded weights and a dynamic batch, using only NumPy and ONNX.

    python tools/demo_model.py resnet50.onnx

The network runs on two random images while it is written, so that each batch norm gets the statistics of its
real input. Without them, a network of random weights ignores its input.
"""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Array = NDArray[Any]

EPSILON = 1e-5
CLASSES = 1000


@dataclass(frozen=True)
class Value:
    """An ONNX tensor, and what it holds for the sample images."""

    name: str
    sample: Array


def windows(images: Array, size: int, stride: int, padding_value: float) -> Array:
    margin = (size // 2, size // 2)
    padded = np.pad(images, [(0, 0), (0, 0), margin, margin], constant_values=padding_value)
    return sliding_window_view(padded, (size, size), axis=(2, 3))[:, :, ::stride, ::stride]


class ResNetWriter:
    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []

    def normal(self, *shape: int, deviation: float = 1.0) -> Array:
        return self.random.standard_normal(shape, np.float32) * np.float32(deviation)

    def node(self, op: str, scope: str, inputs: list[Value], weights: list[Array], **attributes: Any) -> str:
        name = f"{scope}/{op}"
        weight_names = [f"{name}/weight{i}" for i in range(len(weights))]
        self.weights += map(numpy_helper.from_array, weights, weight_names)
        input_names = [value.name for value in inputs] + weight_names
        self.nodes.append(helper.make_node(op, input_names, [f"{name}/output"], name, **attributes))
        return f"{name}/output"

    def conv_norm(
        self, scope: str, x: Value, channels: int, size: int, stride: int, gamma: float = 1
    ) -> Value:
        kernel = self.normal(channels, x.sample.shape[1], size, size, deviation=(2 / channels) ** 0.5 / size)
        sums = np.tensordot(windows(x.sample, size, stride, 0), kernel, ((1, 4, 5), (1, 2, 3)))
        conv = Value(
            self.node("Conv", scope, [x], [kernel], strides=[stride] * 2, pads=[size // 2] * 4), sums
        )
        mean, variance = sums.mean((0, 1, 2)), sums.var((0, 1, 2))
        weights = [np.full_like(mean, gamma), np.zeros_like(mean), mean, variance]
        normalised = gamma * (sums - mean) / np.sqrt(variance + EPSILON)
        name = self.node("BatchNormalization", scope, [conv], weights, epsilon=EPSILON)
        return Value(name, normalised.transpose(0, 3, 1, 2))

    def relu(self, scope: str, x: Value) -> Value:
        return Value(self.node("Relu", scope, [x], []), np.maximum(x.sample, 0))

    def bottleneck(self, scope: str, x: Value, width: int, stride: int) -> Value:
        y = self.relu(f"{scope}/conv1", self.conv_norm(f"{scope}/conv1", x, width, 1, 1))
        y = self.relu(f"{scope}/conv2", self.conv_norm(f"{scope}/conv2", y, width, 3, stride))
        # As in a trained network, a block only nudges its input, so rounding errors do not grow.
        y = self.conv_norm(f"{scope}/conv3", y, 4 * width, 1, 1, gamma=0.2)
        if x.sample.shape != y.sample.shape:
            x = self.conv_norm(f"{scope}/downsample", x, 4 * width, 1, stride)
        return self.relu(scope, Value(self.node("Add", scope, [y, x], []), y.sample + x.sample))

    def model(self) -> onnx.ModelProto:
        x = self.relu("stem", self.conv_norm("stem", Value("input", self.normal(2, 3, 224, 224)), 64, 7, 2))
        pool = self.node("MaxPool", "stem", [x], [], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        x = Value(pool, windows(x.sample, 3, 2, -np.inf).max((4, 5)))
        for stage, blocks in enumerate((3, 4, 6, 3)):
            for block in range(blocks):
                stride = 2 if stage > 0 and block == 0 else 1
                x = self.bottleneck(f"layer{stage + 1}.{block}", x, 64 << stage, stride)
        x = Value(self.node("GlobalAveragePool", "head", [x], []), x.sample.mean((2, 3), keepdims=True))
        x = Value(self.node("Flatten", "head", [x], []), x.sample[:, :, 0, 0])
        head = [self.normal(CLASSES, x.sample.shape[1], deviation=0.01), self.normal(CLASSES, deviation=0.01)]
        self.node("Gemm", "head", [x], head, transB=1)
        self.nodes[-1].output[0] = "output"

        inputs = [helper.make_tensor_value_info("input", TensorProto.FLOAT, ["batch", 3, 224, 224])]
        outputs = [helper.make_tensor_value_info("output", TensorProto.FLOAT, ["batch", CLASSES])]
        graph = helper.make_graph(self.nodes, "resnet50", inputs, outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a ResNet-50 with seeded weights.")
    parser.add_argument("path", type=Path)
    path = parser.parse_args().path
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(path.name + ".part")
    unfinished.write_bytes(ResNetWriter().model().SerializeToString())
    os.replace(unfinished, path)


if __name__ == "__main__":
    main()
