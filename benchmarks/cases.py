"""What the GPU benchmarks measure: a model at one shape and precision."""

import argparse
from dataclasses import dataclass

import torch

from models import MODELS, Inputs

# What a peer computes in. float32 is allowed TF32 for matrix work.
PRECISIONS = {"fp16": torch.float16, "tf32": torch.float32}


@dataclass(frozen=True)
class Case:
    model: str
    # The batch and, if it is not the usual one, the size of an image or the length of a text.
    sizes: tuple[int, ...]
    precision: str = "fp16"

    def __str__(self) -> str:
        return f"{self.model}:{self.size_text}:{self.precision}"

    @property
    def size_text(self) -> str:
        return "x".join(map(str, self.sizes))

    def inputs(self) -> Inputs:
        """The same in every process."""
        torch.manual_seed(1)
        return MODELS[self.model].make_input(*self.sizes)

    def describe(self) -> dict[str, str]:
        title = MODELS[self.model].title
        return {"case": str(self), "title": title, "size": self.size_text, "precision": self.precision}


def parse_cases(text: str) -> list[Case]:
    """Reads MODEL[:BATCH[xSIZE],...[:PRECISION]]. Without batches, it takes the model's own."""
    model, _, rest = text.partition(":")
    shapes, _, precision = rest.partition(":")
    if model not in MODELS:
        raise argparse.ArgumentTypeError(f"'{model}' is none of {', '.join(MODELS)}")
    if precision not in ("", *PRECISIONS):
        raise argparse.ArgumentTypeError(f"'{precision}' is none of {', '.join(PRECISIONS)}")
    cases = []
    for shape in shapes.split(",") if shapes else map(str, MODELS[model].batches):
        sizes = shape.split("x")
        if len(sizes) > 2 or not all(size.isdecimal() and int(size) > 0 for size in sizes):
            raise argparse.ArgumentTypeError(f"'{shape}' is not a batch such as 8, or 8x128")
        cases.append(Case(model, tuple(map(int, sizes)), precision or "fp16"))
    return cases
