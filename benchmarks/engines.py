"""Builds, checks and times engines through the `ferrule` command, and the options that the scripts share."""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from references import Reference

PROJECT = Path(__file__).resolve().parents[1]
STARTED = time.monotonic()

Result = dict[str, Any]


def log(text: str) -> None:
    print(f"[{time.monotonic() - STARTED:5.1f} s] {text}", file=sys.stderr, flush=True)


def parse_arguments(parser: argparse.ArgumentParser) -> argparse.Namespace:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("--ferrule", type=Path, default=PROJECT / "build" / "release" / "ferrule")
    parser.add_argument("--options", type=shlex.split, default=[], help="for every build: --options='-v'")
    parser.add_argument("--warmup", type=float, default=0.2, help="seconds")
    parser.add_argument("--duration", type=float, default=1.0, help="seconds")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for one `ferrule` command")
    parser.add_argument("--keep", type=Path, help="a folder for the models, engines and logs")
    parser.add_argument("--json", type=Path, help="where to write the results, again after every case")
    arguments = parser.parse_args()
    if not arguments.ferrule.is_file():
        parser.error(f"there is no {arguments.ferrule}: run `make`, or give --ferrule")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    arguments.ferrule = arguments.ferrule.resolve()
    return arguments


@contextmanager
def working_folder(settings: argparse.Namespace) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield settings.keep or Path(folder)


def describe_run(settings: argparse.Namespace) -> Result:
    return {
        "gpu": torch.cuda.get_device_name(),
        "torch": torch.__version__.partition("+")[0],
        "warmup_s": settings.warmup,
        "duration_s": settings.duration,
        "options": shlex.join(settings.options),
    }


def save(settings: argparse.Namespace, results: Result) -> None:
    if settings.json:
        unfinished = settings.json.with_name(settings.json.name + ".part")
        unfinished.write_text(json.dumps(results, indent=2) + "\n")
        unfinished.replace(settings.json)


def shape_options(flag: str, shapes: dict[str, tuple[int, ...]]) -> list[str]:
    return [f"{flag}={name}:{'x'.join(map(str, shape))}" for name, shape in shapes.items()]


def input_shapes(reference: Reference) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in reference.inputs.items()}


class Engine:
    """After a failed build, every result is that failure."""

    def __init__(self, settings: argparse.Namespace, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.settings, self.folder, self.file = settings, folder, folder / "model.engine"
        self.built: Result = {}

    def command(self, *words: object, environment: dict[str, str] | None = None) -> Result:
        """Has what it printed as "text", or a "failure"."""
        line = [str(word) for word in (self.settings.ferrule, *words, "--device", "cuda")]
        with open(self.folder / f"{words[0]}.log", "w+") as messages:
            try:
                done = subprocess.run(
                    line,
                    stdout=subprocess.PIPE,
                    stderr=messages,
                    text=True,
                    env=environment,
                    timeout=self.settings.timeout,
                    check=False,
                )
            except subprocess.TimeoutExpired:
                return {"failure": f"`ferrule {words[0]}` ran out of time"}
            if done.returncode == 0:
                return {"text": done.stdout}
            messages.seek(0)
            return {"failure": messages.read().strip()[-1000:] or f"exit status {done.returncode}"}

    def build(self, reference: Reference, options: Sequence[str]) -> None:
        began = time.monotonic()
        options = ["--precision", reference.case.precision, *self.settings.options, *options]
        self.built = self.command("build", reference.model_file, "-o", self.file, *options)
        if "failure" not in self.built:
            notices = (self.folder / "build.log").read_text()[-1000:]
            self.built = {"build_s": round(time.monotonic() - began, 2), "notices": notices}

    def use(self, command: str, *words: object) -> Result:
        """With neither a compiler nor a cache, so that only the code in the engine file can run."""
        if "failure" in self.built:
            return dict(self.built)
        environment = os.environ | {"FERRULE_NVRTC": str(self.folder / "missing.so")}
        return self.command(command, self.file, *words, "--no-cache", environment=environment)

    def input_options(self, reference: Reference) -> list[str]:
        for name, array in reference.inputs.items():
            np.save(self.folder / f"{name}.npy", array)
        return [f"--input={name}={self.folder / name}.npy" for name in reference.inputs]

    def check(self, reference: Reference) -> Result:
        ran = self.use("run", *self.input_options(reference), "-o", self.folder)
        if "failure" in ran:
            return ran
        output = np.load(self.folder / "output_0.npy")
        if output.shape != reference.output.shape or not np.isfinite(output).all():
            return {"failure": "its output has the wrong shape, or is not finite"}
        return self.built | reference.judge(output)

    def time(self, reference: Reference, options: Sequence[str] = ()) -> Result:
        limits = ("--warmup", self.settings.warmup, "--duration", self.settings.duration)
        ran = self.use("bench", *self.input_options(reference), *limits, *options, "--no-check", "--json=-")
        if "failure" in ran:
            return ran
        bench = json.loads(ran["text"])
        # Runs on several streams overlap, so what a run costs is its share of the whole time.
        us = 1e6 / bench["throughput_qps"] if options else bench["compute_us"]["median"]
        return {"us": us, "bench": bench}


def outcome(result: Result) -> str:
    if "failure" in result:
        return f"FAILED: {result['failure']}"
    text = f"{result['us']:.1f} us"
    if "accurate" in result:
        text += f", error {result['relative_error']:.1e} (PyTorch's is {result['pytorch_error']:.1e})"
        text += f", built in {result['build_s']:.1f} s" + ("" if result["accurate"] else ", INACCURATE")
    return text


def is_good(result: Result) -> bool:
    return "failure" not in result and result["accurate"]
