"""Measures how the time and memory of a build grow with the graph. Ten times the nodes should cost ten times.

python benchmarks/build_scaling.py [--nodes 5000 50000] [--targets cpu sm_90]
"""

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

PROJECT = Path(__file__).resolve().parents[1]
WIDTH = 16


class GraphWriter:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.random = np.random.default_rng(0)

    def node(self, op: str, *inputs: str) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name]))
        return name

    def weight(self, *shape: int) -> str:
        name = f"w{len(self.weights)}"
        self.weights.append(
            numpy_helper.from_array(self.random.standard_normal(shape, np.float32) / WIDTH, name)
        )
        return name


def residual_blocks(graph: GraphWriter, nodes: int) -> str:
    x = "x"
    while len(graph.nodes) < nodes:
        y = graph.node("Add", graph.node("MatMul", x, graph.weight(WIDTH, WIDTH)), graph.weight(WIDTH))
        x = graph.node("Softmax", graph.node("Add", x, graph.node("Relu", y)))
    return x


def elementwise_chain(graph: GraphWriter, nodes: int) -> str:
    x = "x"
    while len(graph.nodes) < nodes:
        x = graph.node("Tanh", graph.node("Add", x, graph.weight(WIDTH)))
    return x


def parallel_branches(graph: GraphWriter, nodes: int) -> str:
    """All branches are alive together, which tests memory planning."""
    products = [graph.node("MatMul", "x", graph.weight(WIDTH, WIDTH)) for _ in range(nodes // 2)]
    total = products[0]
    for product in products[1:]:
        total = graph.node("Add", total, product)
    return total


GRAPHS: dict[str, Callable[[GraphWriter, int], str]] = {
    "residual": residual_blocks,
    "chain": elementwise_chain,
    "branches": parallel_branches,
}


def write_model(path: Path, kind: str, nodes: int) -> None:
    writer = GraphWriter()
    last = GRAPHS[kind](writer, nodes)
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", WIDTH]) for name in ("x", last))
    graph = helper.make_graph(writer.nodes, kind, [x], [y], writer.weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def measure_build(program: Path, model: Path, target: str) -> tuple[float, float]:
    """CPU seconds and peak MiB. Memory is read while it runs, since getrusage counts the parent's too."""
    options = ["--target", target, "--effort", "0", "--no-cache", "-o", str(model.with_suffix(".engine"))]
    with subprocess.Popen([program, "build", model, *options], stdout=subprocess.DEVNULL) as build:
        peak_kib = 0
        while (ended := os.wait4(build.pid, os.WNOHANG))[0] == 0:
            for line in Path(f"/proc/{build.pid}/status").read_text().splitlines():
                if line.startswith("VmHWM"):
                    peak_kib = int(line.split()[1])
            time.sleep(0.002)
    if ended[1] != 0:
        raise SystemExit(f"the build of {model.name} for {target} failed")
    return ended[2].ru_utime + ended[2].ru_stime, peak_kib / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure builds of graphs of growing size.")
    parser.add_argument("--nodes", nargs="+", type=int, default=[5000, 50000])
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    parser.add_argument("--targets", nargs="+", default=["cpu", "sm_90"])
    parser.add_argument("--ferrule", type=Path, default=PROJECT / "build" / "release" / "ferrule")
    arguments = parser.parse_args()
    print("| Graph | Target |", *(f"{nodes:,} nodes |" for nodes in arguments.nodes))
    print("| --- | --- |", *("---: |" for _ in arguments.nodes))
    with tempfile.TemporaryDirectory() as folder:
        for kind in arguments.graphs:
            paths = [Path(folder) / f"{kind}_{nodes}.onnx" for nodes in arguments.nodes]
            for path, nodes in zip(paths, arguments.nodes, strict=True):
                write_model(path, kind, nodes)
            for target in arguments.targets:
                costs = [measure_build(arguments.ferrule, path, target) for path in paths]
                print(
                    f"| {kind} | {target} |",
                    *(f"{s:.2f} s, {mib:,.0f} MiB |" for s, mib in costs),
                    flush=True,
                )


if __name__ == "__main__":
    main()
