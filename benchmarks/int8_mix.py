"""Checks on a GPU that `--best` mixes precisions where that pays. It exits with 1 if it does not.

    python benchmarks/int8_mix.py build/release

Rows of 1,000 elements are aligned for the copy engine in fp16, but not in int8. Rows of 2,048 are in both.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

ROWS = 4096
WIDTHS = [1000, 1000, 1000, 2048, 2048, 2048, 128]


def model() -> onnx.ModelProto:
    random = np.random.default_rng(0)
    nodes, weights = [], []
    for i, (depth, width) in enumerate(pairwise(WIDTHS)):
        matrix = random.standard_normal((depth, width), np.float32) * (2 / depth) ** 0.5
        weights.append(numpy_helper.from_array(matrix, f"w{i}"))
        nodes.append(helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"p{i}"], f"layer{i}_depth{depth}"))
        nodes.append(helper.make_node("Relu", [f"p{i}"], [f"x{i + 1}"], f"relu{i}"))
    first, last = (
        helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, [ROWS, WIDTHS[i]])
        for i in (0, len(weights))
    )
    graph = helper.make_graph(nodes, "mix", [first], [last], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("build", type=Path, help="the folder with ferrule")
    parser.add_argument("--device", default="cuda")
    settings = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model(), path := Path(folder, "mix.onnx"))
        options = [
            "--device",
            settings.device,
            "--best",
            "--effort",
            "1",
            "--no-super-kernels",
            "--json",
            "-",
        ]
        described = subprocess.check_output([settings.build.resolve() / "ferrule", "inspect", path, *options])
    products = [step for step in json.loads(described)["steps"] if step["kind"] == "matmul"]
    for step in products:
        print(f"{step['name']:18} {'int8' if step['int8'] else 'fp16'}  {step['tactic']}")
    return 0 if {step["int8"] for step in products} == {False, True} else 1


if __name__ == "__main__":
    sys.exit(main())
