"""Times Ferrule's CPU backend and ONNX Runtime in turns, in fp32 with equal threads, and prints a table.

python benchmarks/cpu.py [--threads 1 8] [--rounds 10] [--cpu-time] [--models build/models]
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt
import onnxruntime

import ferrule

Clock = Callable[[], float]
Feeds = dict[str, npt.NDArray[np.generic]]

RUNS_PER_TURN = 5
# ONNX Runtime's threads spin for a while after a run, which would slow whoever comes next.
PAUSE_SECONDS = 0.2
LARGEST_RELATIVE_ERROR = 1e-4


@dataclass(frozen=True)
class Case:
    title: str
    path: Path
    feeds: Feeds


def exported(name: str, folder: Path) -> Path:
    path = folder / f"{name}.onnx"
    if not path.exists():
        import models  # It needs PyTorch, which is slow to load.

        model = models.MODELS[name]
        models.export(model.seeded(), model.make_input(2), path)
    return path


def cases(folder: Path) -> Iterator[Case]:
    from huggingface_hub import hf_hub_download

    generator = np.random.default_rng(0)
    image: Feeds = {"input": generator.standard_normal((1, 3, 224, 224), np.float32)}
    yield Case("ResNet-50, 1x3x224x224", exported("resnet50", folder), image)
    yield Case("MobileNetV2, 1x3x224x224", exported("mobilenet_v2", folder), image)
    minilm = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    for batch, length in [(1, 16), (1, 128), (8, 128)]:
        tokens = generator.integers(1000, 30000, (batch, length))
        text: Feeds = {
            "input_ids": tokens,
            "attention_mask": np.ones_like(tokens),
            "token_type_ids": np.zeros_like(tokens),
        }
        yield Case(f"all-MiniLM-L6-v2, {batch}x{length} tokens", minilm, text)


def take_turn(run: Callable[[], object], clock: Clock) -> list[float]:
    """Milliseconds for each run, after one that warms the caches."""
    time.sleep(PAUSE_SECONDS)
    run()
    times = []
    for _ in range(RUNS_PER_TURN):
        start = clock()
        run()
        times.append((clock() - start) * 1e3)
    return times


def measure(case: Case, threads: int, rounds: int, clock: Clock) -> str:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(str(case.path), options, providers=["CPUExecutionProvider"])
    engine = ferrule.build(case.path, device="cpu", precision="fp32", threads=threads)

    expected = session.run(None, case.feeds)[0]
    actual = next(iter(engine.run(case.feeds).values()))
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    if not error < LARGEST_RELATIVE_ERROR:
        raise SystemExit(f"{case.title}: the outputs differ by {error:.1e}")

    ours: list[float] = []
    theirs: list[float] = []
    for _ in range(rounds):
        ours += take_turn(lambda: engine.run(case.feeds), clock)
        theirs += take_turn(lambda: session.run(None, case.feeds), clock)
    cells = [case.title, str(threads)]
    cells += [f"{statistics.median(times):.2f} ({min(times):.2f})" for times in (ours, theirs)]
    cells.append(f"{statistics.median(ours) / statistics.median(theirs):.2f} ({min(ours) / min(theirs):.2f})")
    cells.append(f"{error:.0e}")
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare Ferrule with ONNX Runtime on the CPU.")
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, len(os.sched_getaffinity(0))}))
    parser.add_argument("--rounds", type=int, default=10, help=f"turns of {RUNS_PER_TURN} runs for each side")
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="the exported models")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    arguments = parser.parse_args()
    if arguments.cpu_time and arguments.threads != [1]:
        parser.error("--cpu-time needs --threads 1, since it would count the polling of idle threads")
    clock = time.process_time if arguments.cpu_time else time.perf_counter

    print(f"ONNX Runtime {onnxruntime.__version__}. Medians, with the fastest runs in brackets.\n")
    print("| Model | Threads | Ferrule, ms | ONNX Runtime, ms | Time ratio | Relative error |")
    print("|---|--:|--:|--:|--:|--:|")
    for case in cases(arguments.models):
        for threads in arguments.threads:
            print(measure(case, threads, arguments.rounds, clock), flush=True)


if __name__ == "__main__":
    main()
