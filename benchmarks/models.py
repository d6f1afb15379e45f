"""The benchmark models, with seeded weights. Run it to export them to ONNX with a dynamic batch and length.

    python benchmarks/models.py resnet50 -o build/models [--dynamo]

To add a model, add a line to MODELS.
"""

import argparse
import contextlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

import networks

OUTPUT_NAME = "output"

# By name, in the order of the network's arguments.
Inputs = dict[str, torch.Tensor]


def random_images(batch: int, size: int = 224) -> Inputs:
    return {"input": torch.randn(batch, 3, size, size)}


def random_tokens(batch: int, length: int = 128) -> Inputs:
    return {"input_ids": torch.randint(1, networks.VOCABULARY, (batch, length))}


def padded_tokens(batch: int, length: int = 128) -> Inputs:
    """Up to a quarter of each row is padding."""
    used = torch.randint(length - length // 4 - 1, length, (batch, 1))
    mask = (torch.arange(length) < used).long()
    return {"input_ids": random_tokens(batch, length)["input_ids"] * mask, "attention_mask": mask}


@dataclass(frozen=True)
class Model:
    title: str
    make: Callable[[], torch.nn.Module]
    batches: tuple[int, ...]
    # Takes the batch and, if it is not the usual one, the size of an image or the length of a text.
    make_input: Callable[..., Inputs] = random_images
    # Rewrites the network as PyTorch runs it fastest.
    for_peers: Callable[[Any], torch.nn.Module] = lambda net: net

    def seeded(self) -> torch.nn.Module:
        torch.manual_seed(0)
        return self.make()


MODELS = {
    "resnet50": Model("ResNet-50", networks.resnet50, (1, 8, 32, 128)),
    "bert": Model("BERT-base", networks.Bert, (1, 32), random_tokens, networks.MergedBert),
    "bert_masked": Model("BERT-base, masked", networks.Bert, (1, 32), padded_tokens, networks.MergedBert),
    "vit": Model("ViT-B/16", networks.vit, (1, 32)),
    "efficientnet_b0": Model("EfficientNet-B0", partial(networks.mobile_network, "efficientnet_b0"), (1, 32)),
    "mobilenet_v2": Model("MobileNetV2", partial(networks.mobile_network, "mobilenet_v2"), (1, 32)),
    "mobilenet_v3": Model("MobileNetV3-L", partial(networks.mobile_network, "mobilenet_v3_large"), (1, 16)),
    "convnext_tiny": Model("ConvNeXt-T", networks.convnext_tiny, (1, 16)),
    "unet": Model("U-Net", networks.unet, (1, 16), lambda batch, size=256: random_images(batch, size)),
}


def export(
    net: torch.nn.Module, example: Inputs, path: Path, dynamo: bool = False, fixed_shapes: bool = False
) -> None:
    """The example needs a batch of two or more: the dynamo exporter takes a 1 for a constant."""
    path.parent.mkdir(parents=True, exist_ok=True)
    is_text = "input_ids" in example
    axes = {0: "batch", 1: "length"} if is_text else {0: "batch"}
    if fixed_shapes:
        axes = {}
    settings: dict[str, Any] = {"input_names": list(example), "output_names": [OUTPUT_NAME]}
    if dynamo:
        settings |= {"opset_version": 20, "dynamic_shapes": (axes,) * len(example)}
    else:
        settings |= {"opset_version": 17, "dynamic_axes": dict.fromkeys([*example, OUTPUT_NAME], axes)}
    with contextlib.redirect_stdout(sys.stderr), torch.no_grad():
        torch.onnx.export(net, tuple(example.values()), str(path), dynamo=dynamo, **settings)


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
