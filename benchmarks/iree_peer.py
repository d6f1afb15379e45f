"""IREE as a peer, through the commands of the packages iree-base-compiler and iree-base-runtime.

Its runs cannot be captured in PyTorch's stream, so iree-benchmark-module times them by the host's clock.
Unlike the other sides' times, IREE's therefore includes a launch and a wait for every run.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

# It has no target for every chip, but the driver compiles the PTX of an older one.
FALLBACK_ARCHITECTURES = (89, 86, 80)
REPETITIONS = 5


def find_tool(name: str) -> str | None:
    return shutil.which(name, path=Path(sys.executable).parent) or shutil.which(name)


def is_installed() -> bool:
    return all(map(find_tool, ("iree-import-onnx", "iree-compile", "iree-benchmark-module")))


def run_tool(folder: Path, name: str, *words: str) -> str:
    line = [find_tool(name) or name, *words]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"{name}: {done.stderr[:400]}")
    return done.stdout


def compile_module(folder: Path, architectures: list[int]) -> bytes:
    """For the first of the architectures that IREE knows."""
    target = ("--iree-hal-target-device=cuda", f"--iree-cuda-target=sm_{architectures[0]}")
    try:
        run_tool(folder, "iree-compile", "model.mlir", *target, "--iree-opt-level=O3", "-o", "model.vmfb")
    except RuntimeError as error:
        if "missing GPU target" not in str(error) or len(architectures) == 1:
            raise
        return compile_module(folder, architectures[1:])
    return (folder / "model.vmfb").read_bytes()


class IreeTimer:
    def __init__(self, model: bytes, inputs: list[npt.NDArray[Any]], architecture: int) -> None:
        self.inputs = {f"input_{i}.npy": array for i, array in enumerate(inputs)}
        older = [fallback for fallback in FALLBACK_ARCHITECTURES if fallback < architecture]
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "model.onnx").write_bytes(model)
            run_tool(folder, "iree-import-onnx", "model.onnx", "-o", "model.mlir")
            self.module = compile_module(folder, [architecture, *older])

    def __call__(self, warmup_s: float, duration_s: float) -> float:
        """The better of its two ways to launch: on a stream, or as a graph."""
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "model.vmfb").write_bytes(self.module)
            for file, array in self.inputs.items():
                np.save(folder / file, array)
            return min(self.median_us(folder, on_stream, warmup_s, duration_s) for on_stream in (True, False))

    def median_us(self, folder: Path, on_stream: bool, warmup_s: float, duration_s: float) -> float:
        report = run_tool(
            folder,
            "iree-benchmark-module",
            "--module=model.vmfb",
            "--device=cuda",
            "--function=main_graph",
            *(f"--input=@{name}" for name in self.inputs),
            f"--cuda_use_streams={str(on_stream).lower()}",
            f"--benchmark_min_warmup_time={warmup_s}",
            f"--benchmark_min_time={duration_s / REPETITIONS}s",
            f"--benchmark_repetitions={REPETITIONS}",
            "--benchmark_format=json",
            "--time_unit=us",
        )
        (median,) = (row for row in json.loads(report)["benchmarks"] if row.get("aggregate_name") == "median")
        return median["real_time"]
