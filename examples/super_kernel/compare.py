"""Builds a mixture-of-experts decode block with and without super kernels, checks both, and compares them.

    python examples/super_kernel/compare.py

It needs the ferrule command, NumPy and ONNX. Options that it does not know go to `ferrule build`.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from moe_model import TOKENS, WIDTH, make_model

VARIANTS = {"no_sk_model": ["--no-super-kernels"], "sk_model": []}
TIMING_ROUNDS = 3


class Experiment:
    """Keeps each variant's engine and results in a folder of its name."""

    def __init__(self, program: str, device: str, folder: Path) -> None:
        self.program = program
        self.device = device
        self.folder = folder
        self.model = folder / "moe.onnx"
        self.tokens = folder / "tokens.npy"

    def ferrule(self, *arguments: object) -> str:
        command = [self.program, *map(str, arguments)]
        try:
            result = subprocess.run(command, capture_output=True, text=True, check=False)
        except OSError as error:
            sys.exit(f"cannot run {self.program}: {error.strerror}. Give its path with --ferrule")
        if result.returncode != 0:
            sys.exit(f"{result.stdout}{result.stderr}failed: {' '.join(command)}")
        return result.stdout

    def with_engine(self, command: str, variant: str, *arguments: object) -> str:
        engine = self.folder / variant / "moe.engine"
        return self.ferrule(command, engine, "--device", self.device, "--input", self.tokens, *arguments)

    def write_model(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        onnx.save(make_model(), self.model)
        np.save(self.tokens, np.random.default_rng(1).standard_normal((TOKENS, WIDTH), np.float32))

    def build(self, variant: str, options: list[str]) -> list[dict[str, Any]]:
        """Gives the engine's launches."""
        (self.folder / variant).mkdir(exist_ok=True)
        engine = self.folder / variant / "moe.engine"
        # Rounding the router's scores to TF32 could pick other experts than the reference does.
        strictly = ["--precision", "fp32", "--device", self.device]
        self.ferrule("build", self.model, "-o", engine, *strictly, *VARIANTS[variant], *options)
        return json.loads(self.with_engine("inspect", variant, "--json", "-"))["steps"]

    def write_statistic(self, variant: str, runs: int) -> Path:
        profile = self.folder / variant / "steps.ferrule"
        statistic = self.folder / variant / "op_statistic.csv"
        self.with_engine(
            "bench", variant, "--no-check", "--warmup", 0.05, "--iterations", runs, "--profile", profile
        )
        self.ferrule("report", profile, "--format", "op-statistic", "-o", statistic)
        return statistic

    def median_us(self, variant: str, seconds: float) -> float:
        timing = ["--warmup", seconds / 4, "--duration", seconds]
        result = json.loads(self.with_engine("bench", variant, "--no-check", *timing, "--json", "-"))
        return result["compute_us"]["median"]


def print_launches(variant: str, launches: list[dict[str, Any]]) -> None:
    print(f"== {variant}: {len(launches)} launches")
    for launch in launches:
        if group := launch["super_kernel"]:
            shared = group["shares_binary_with"]
            binary = f"reuses the binary of {shared}" if shared else "has a binary of its own"
            print(f"{launch['name']}: {group['form']} of {len(group['members'])} steps, {binary}")


def print_end_to_end(experiment: Experiment, seconds: float) -> None:
    # Taking turns spreads any drift of the clock over both.
    rounds = [[experiment.median_us(variant, seconds) for variant in VARIANTS] for _ in range(TIMING_ROUNDS)]
    before, after = (statistics.median(times) for times in zip(*rounds, strict=True))
    print("== End to end, from runs that are not traced")
    print(f"no_sk_model  {before:.2f} us")
    print(f"sk_model     {after:.2f} us")
    print(f"gain         {100 * (before - after) / before:.2f}%")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--ferrule", default="ferrule", help="the command's path")
    parser.add_argument("--device", default="cuda", help="on cpu, super kernels have no effect [cuda]")
    parser.add_argument("--output", type=Path, default=Path("prof_result"), help="[prof_result]")
    parser.add_argument("--duration", type=float, default=0.3, help="seconds of each timing [0.3]")
    parser.add_argument(
        "--iterations",
        type=int,
        choices=range(1, 201),
        default=100,
        metavar="1..200",
        help="runs in each profile [100]",
    )
    arguments, build_options = parser.parse_known_args()

    experiment = Experiment(arguments.ferrule, arguments.device, arguments.output)
    experiment.write_model()
    for variant in VARIANTS:
        print_launches(variant, experiment.build(variant, build_options))
        print(experiment.with_engine("check", variant), flush=True)
    tables = [experiment.write_statistic(variant, arguments.iterations) for variant in VARIANTS]
    print(experiment.ferrule("compare", *tables, "--iterations", arguments.iterations))
    print_end_to_end(experiment, arguments.duration)


if __name__ == "__main__":
    main()
