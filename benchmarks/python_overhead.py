"""What Python adds to a run on GPU arrays: the host's time in `Engine.run`, less that in C++'s `enqueue`.

cmake --build build/release --target enqueue_time
PYTHONPATH=build/release/python python benchmarks/python_overhead.py build/release/enqueue_time
"""

import argparse
import importlib
import itertools
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from onnx import numpy_helper, parser

import ferrule

TURNS = 5
ROUNDS = 40
# Few enough that the GPU's queue never fills and holds the host back.
RUNS = 20
SHAPE = (64, 128)
LAYERS = 8
# Sets of inputs, for runs at changing addresses.
SETS = 16

Call = Callable[[], object]
Put = Callable[[Any], Any]


def build(inputs: int, outputs: int) -> ferrule.Engine:
    def declare(prefix: str, count: int) -> str:
        return ", ".join(f"float{list(SHAPE)} {prefix}{i}" for i in range(count))

    lines = [f"t0 = Sum({', '.join(f'x{i}' for i in range(inputs))})"]
    lines += [f"p{i} = MatMul(t{i}, w) t{i + 1} = Tanh(p{i})" for i in range(LAYERS)]
    lines += [f"y{i} = Neg(t{LAYERS - i})" for i in range(outputs)]
    graph = f"layers ({declare('x', inputs)}) => ({declare('y', outputs)}) {{ {' '.join(lines)} }}"
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["": 19]> {graph}')
    weights = np.random.default_rng(0).standard_normal((SHAPE[1], SHAPE[1]), np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    return ferrule.build(model.SerializeToString(), device="cuda:0", effort=0)


def microseconds(engine: ferrule.Engine, call: Call) -> float:
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        for _ in range(RUNS):
            call()
        times.append((time.perf_counter() - start) * 1e6 / RUNS)
        engine.wait()
    return statistics.median(times)


def microseconds_in_cpp(program: str, engine: ferrule.Engine, sets: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "layers.engine")
        engine.save(path)
        return float(subprocess.check_output([program, path, str(ROUNDS), str(RUNS), str(sets)]))


def uploader(library: str) -> Put:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module = importlib.import_module(library)
    if library == "torch":
        return lambda array: module.tensor(array, device="cuda")
    return module.device_put if library == "jax" else module.array


def calls(engine: ferrule.Engine, library: str) -> Iterator[tuple[str, int, Call]]:
    """Each kind of run, with the number of sets of inputs that it takes in turn."""
    put, zeros = uploader(library), np.zeros(SHAPE, np.float32)
    batches = [{declared.name: put(zeros) for declared in engine.inputs} for _ in range(SETS)]
    inputs, changing = batches[0], itertools.cycle(batches)
    if library == "jax":
        yield "waited for", 1, lambda: engine.run(inputs)
        return
    outputs = {name: put(zeros) for name in engine.output_names}
    yield "new outputs", 1, lambda: engine.run(inputs)
    yield "given outputs", 1, lambda: engine.run(inputs, outputs)
    yield "changing addresses", SETS, lambda: engine.run(next(changing))


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("program", help="the built enqueue_time")
    options.add_argument("--libraries", nargs="+", default=["torch", "cupy", "jax"])
    arguments = options.parse_args()
    print("| Inputs, outputs | Arrays | Run | Python, us | C++, us | Added, us |\n|---|---|---|---|---|---|")
    for inputs, outputs in ((1, 1), (3, 2)):
        engine = build(inputs, outputs)
        runs = {
            (library, name, sets): call
            for library in arguments.libraries
            for name, sets, call in calls(engine, library)
        }
        # In turns, since the host's speed drifts.
        natives, turns = [], []
        for _ in range(TURNS):
            natives.append({sets: microseconds_in_cpp(arguments.program, engine, sets) for sets in (1, SETS)})
            turns.append({run: microseconds(engine, call) for run, call in runs.items()})
        for library, name, sets in runs:
            native = statistics.median(turn[sets] for turn in natives)
            total = statistics.median(turn[library, name, sets] for turn in turns)
            figures = f"{total:.1f} | {native:.1f} | {total - native:.1f}"
            print(f"| {inputs}, {outputs} | {library} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
