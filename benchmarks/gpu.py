"""Times Ferrule and its peers on one GPU, checks Ferrule's outputs, and rewrites the table of the docs.

    python benchmarks/gpu.py [--models resnet50] [--batches 1 8] [--peers cuDNN] [--json results.json]

Every side is timed alike: CUDA-graph replays queued back to back with an event between each two, for the same
warm-up and duration. All prepare side by side, and timing starts when all are ready, one at a time.
Arguments after `--` go to `ferrule build`.
"""

import argparse
import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

import models
import peers
import table

PROJECT = Path(__file__).resolve().parents[1]
LARGEST_ERROR = 5e-3
MOST_ROWS_CHECKED = 8
STARTED = time.monotonic()

Result = dict[str, Any]


def log(text: str) -> None:
    print(f"[{time.monotonic() - STARTED:5.1f} s] {text}", file=sys.stderr, flush=True)


class PeerCase:
    """One peer on one model and batch, in a process of its own."""

    def __init__(self, peer: str, model: str, batch: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=peers.serve, args=(peer, model, batch, theirs))
        self.process.start()
        theirs.close()
        self.result: Result = {}

    def receive(self, seconds: float) -> None:
        try:
            if self.connection.poll(max(seconds, 0)):
                self.result = self.connection.recv()
                return
            self.result = {"failure": "it ran out of time"}
        except EOFError:
            self.result = {"failure": "its process died"}
        self.stop()

    def time(self, warmup_s: float, duration_s: float) -> Result:
        if "failure" not in self.result:
            self.connection.send((warmup_s, duration_s))
            self.receive(warmup_s + duration_s + 60)
        return self.result

    def stop(self) -> None:
        self.process.kill()
        self.process.join()


class FerruleCase:
    """An engine for one model and batch."""

    def __init__(self, program: Path, model: str, batch: int, folder: Path) -> None:
        self.program, self.folder = program, folder / f"{model}_{batch}"
        self.folder.mkdir()
        self.engine = self.folder / "model.engine"
        self.input = models.MODELS[model].make_input(batch).numpy()
        self.result: Result = {}

    def command(self, *words: object) -> str | None:
        """Returns what it printed, or records its failure."""
        line = [str(word) for word in (self.program, *words, "--device", "cuda")]
        with peers.gpu_alone():
            began = time.monotonic()
            done = subprocess.run(line, capture_output=True, text=True, check=False)
            self.result[f"{words[0]}_wall_s"] = round(time.monotonic() - began, 2)
        if done.returncode == 0:
            return done.stdout
        self.result["failure"] = done.stderr.strip()[-1000:] or f"exit status {done.returncode}"
        return None

    def prepare(self, model_file: Path, reference: onnxruntime.InferenceSession, options: list[str]) -> None:
        shape = f"{models.INPUT_NAME}:{'x'.join(map(str, self.input.shape))}"
        np.save(self.folder / "input.npy", self.input)
        if not (
            self.command(
                "build", model_file, "-o", self.engine, "--precision", "fp16", "--shape", shape, *options
            )
            and self.command("run", self.engine, "--input", self.folder / "input.npy", "-o", self.folder)
        ):
            return
        rows = np.unique(np.linspace(0, len(self.input) - 1, MOST_ROWS_CHECKED).astype(int))
        want = reference.run(None, {models.INPUT_NAME: self.input[rows]})[0]
        got = np.load(self.folder / "output_0.npy")
        error = float(np.linalg.norm(got[rows] - want) / np.linalg.norm(want))
        if np.isfinite(got).all() and error < LARGEST_ERROR:
            self.result["relative_error"] = error
        else:
            self.result["failure"] = f"its output is wrong or not finite: the relative error is {error:.1e}"

    def time(self, warmup_s: float, duration_s: float) -> Result:
        limits = ("--warmup", warmup_s, "--duration", duration_s, "--no-check")
        if "failure" not in self.result and (
            text := self.command("bench", self.engine, *limits, "--json", "-")
        ):
            bench = json.loads(text)
            self.result |= {"us": bench["compute_us"]["median"], "load_s": bench["build_s"], "bench": bench}
        return self.result


def prepare_ferrule(cases: dict[tuple[str, int], FerruleCase], folder: Path, options: list[str]) -> None:
    for name in dict.fromkeys(model for model, _ in cases):
        path = folder / f"{name}.onnx"
        models.export(models.MODELS[name].seeded(), models.MODELS[name].make_input(2), path)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 4
        reference = onnxruntime.InferenceSession(str(path), settings, providers=["CPUExecutionProvider"])
        for (model, batch), case in cases.items():
            if model == name:
                case.prepare(path, reference, options)
                log(f"Ferrule prepared {model} at batch {batch}: {case.result}")


def measure(arguments: argparse.Namespace, installed: list[str], folder: Path) -> list[Result]:
    keys = [
        (name, batch)
        for name in arguments.models
        for batch in arguments.batches or models.MODELS[name].batches
    ]
    theirs = {key: {peer: PeerCase(peer, *key) for peer in installed} for key in keys}
    processes = [case for by_peer in theirs.values() for case in by_peer.values()]
    try:
        ours = {key: FerruleCase(arguments.ferrule, *key, folder) for key in keys}
        prepare_ferrule(ours, folder, arguments.build_options)
        deadline = time.monotonic() + arguments.patience
        for case in processes:
            case.receive(deadline - time.monotonic())
        log("all are ready")

        cases = []
        for name, batch in keys:
            limits = (arguments.warmup, arguments.duration)
            ferrule = ours[name, batch].time(*limits)
            by_peer = {peer: case.time(*limits) for peer, case in theirs[name, batch].items()}
            for side, result in ({"Ferrule": ferrule} | by_peer).items():
                outcome = result.get("failure") or f"{result['us']:.1f} us"
                log(f"{name} at batch {batch}, {side}: {outcome}")
            title = models.MODELS[name].title
            cases.append(
                {"model": name, "title": title, "batch": batch, "ferrule": ferrule, "peers": by_peer}
            )
        return cases
    finally:
        for case in processes:
            case.stop()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--models", nargs="+", choices=models.MODELS, default=["resnet50"])
    parser.add_argument("--batches", nargs="+", type=int, help="instead of each model's own")
    parser.add_argument("--peers", nargs="*", choices=peers.PEERS, default=list(peers.PEERS))
    parser.add_argument("--ferrule", type=Path, default=PROJECT / "build" / "release" / "ferrule")
    parser.add_argument("--warmup", type=float, default=0.2, help="seconds")
    parser.add_argument("--duration", type=float, default=1.0, help="seconds")
    parser.add_argument(
        "--patience", type=float, default=600, help="seconds to wait for peers after Ferrule is ready"
    )
    parser.add_argument("--table", type=Path, default=table.PERFORMANCE_PAGE, help="the page to rewrite")
    parser.add_argument("--json", type=Path, help="where to write all results")
    parser.add_argument("build_options", nargs="*")
    arguments = parser.parse_args()
    if not arguments.ferrule.is_file():
        parser.error(f"there is no {arguments.ferrule}: run `make`, or give --ferrule")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    arguments.ferrule = arguments.ferrule.resolve()
    return arguments


def main() -> int:
    arguments = parse_arguments()
    torch.set_num_threads(4)
    installed = [peer for peer in arguments.peers if peers.is_installed(peer)]
    with tempfile.TemporaryDirectory() as folder:
        cases = measure(arguments, installed, Path(folder))
    results = {
        "gpu": torch.cuda.get_device_name(),
        "torch": torch.__version__.partition("+")[0],
        "warmup_s": arguments.warmup,
        "duration_s": arguments.duration,
        "peers": installed,
        "absent_peers": [peer for peer in arguments.peers if peer not in installed],
        "cases": cases,
    }
    print(table.render(results))
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=2) + "\n")
    table.rewrite(arguments.table, results)
    return int(any("failure" in case["ferrule"] for case in cases))


if __name__ == "__main__":
    sys.exit(main())
