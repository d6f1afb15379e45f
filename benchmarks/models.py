"""The benchmark models, with seeded weights. Run it to export them to ONNX with a dynamic batch.

    python benchmarks/models.py resnet50 -o build/models [--dynamo]

To add a model, add a line to MODELS.
"""

import argparse
import contextlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import torchvision

INPUT_NAME = "input"
OUTPUT_NAME = "output"


def random_images(batch: int) -> torch.Tensor:
    return torch.randn(batch, 3, 224, 224)


def measure_batch_norms(net: torch.nn.Module) -> torch.nn.Module:
    """Takes the statistics from data. Without them, a network of random weights ignores its input."""
    for module in net.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.reset_running_stats()
            module.momentum = None
            module.train()
    with torch.no_grad():
        net(random_images(8))
    return net.eval()


def torchvision_model(name: str) -> torch.nn.Module:
    net = torchvision.models.get_model(name).eval()
    for module in net.modules():
        if isinstance(module, torchvision.models.resnet.Bottleneck):
            # As in a trained network, a block only nudges its input, so rounding errors do not grow.
            torch.nn.init.constant_(module.bn3.weight, 0.2)
    return measure_batch_norms(net)


@dataclass(frozen=True)
class Model:
    title: str
    make: Callable[[], torch.nn.Module]
    batches: tuple[int, ...]
    make_input: Callable[[int], torch.Tensor] = random_images

    def seeded(self) -> torch.nn.Module:
        torch.manual_seed(0)
        return self.make()


MODELS = {
    "resnet50": Model("ResNet-50", lambda: torchvision_model("resnet50"), (1, 8, 32, 128)),
    "efficientnet_b0": Model("EfficientNet-B0", lambda: torchvision_model("efficientnet_b0"), (1, 32)),
    "mobilenet_v2": Model("MobileNetV2", lambda: torchvision_model("mobilenet_v2"), (1, 32)),
}


def export(net: torch.nn.Module, example: torch.Tensor, path: Path, dynamo: bool = False) -> None:
    """The example needs a batch of two or more: the dynamo exporter takes a 1 for a constant."""
    path.parent.mkdir(parents=True, exist_ok=True)
    names = {"input_names": [INPUT_NAME], "output_names": [OUTPUT_NAME]}
    if dynamo:
        settings = {"opset_version": 20, "dynamic_shapes": ({0: torch.export.Dim("batch")},)}
    else:
        settings = {
            "opset_version": 17,
            "dynamic_axes": {INPUT_NAME: {0: "batch"}, OUTPUT_NAME: {0: "batch"}},
        }
    with contextlib.redirect_stdout(sys.stderr):
        torch.onnx.export(net, (example,), str(path), dynamo=dynamo, **names, **settings)


def main() -> None:
    parser = argparse.ArgumentParser(description="Export benchmark models to ONNX.")
    parser.add_argument("models", nargs="+", choices=MODELS)
    parser.add_argument("-o", "--output", type=Path, default=Path("build/models"), help="the folder")
    parser.add_argument("--dynamo", action="store_true", help="use the torch.export-based exporter")
    arguments = parser.parse_args()
    for name in arguments.models:
        path = arguments.output / (f"{name}_dynamo.onnx" if arguments.dynamo else f"{name}.onnx")
        export(MODELS[name].seeded(), MODELS[name].make_input(2), path, arguments.dynamo)
        print(path)


if __name__ == "__main__":
    main()
