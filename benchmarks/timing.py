"""Times a peer in the same rounds as `ferrule bench` times an engine."""

import contextlib
import fcntl
import itertools
import math
import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

# Queues one run on the current stream.
Run = Callable[[], object]
# Takes the seconds to warm up and to time, and returns the median microseconds of a run.
Timer = Callable[[float, float], float]

ROUND_US = 50e3
MOST_RUNS_IN_ROUND = 1000
FEWEST_RUNS = 10


@contextlib.contextmanager
def gpu_alone() -> Iterator[None]:
    """Processes that prepare side by side hold this while they tune kernels or load the GPU."""
    with open(Path(tempfile.gettempdir()) / "ferrule-benchmark.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)


def warm_up(run: Run) -> None:
    for _ in range(3):
        run()
    torch.cuda.synchronize()


def median_us(time_round: Callable[[int], list[float]], warmup_s: float, duration_s: float) -> float:
    """`time_round` makes so many runs, and returns the microseconds of each."""
    run_us = ROUND_US
    for seconds, fewest in ((warmup_s, 0), (duration_s, FEWEST_RUNS)):
        samples: list[float] = []
        while (left_us := seconds * 1e6 - sum(samples)) > 0 or len(samples) < fewest:
            wanted = max(math.ceil(left_us / run_us), fewest - len(samples))
            times = time_round(max(1, int(min(wanted, ROUND_US / run_us, MOST_RUNS_IN_ROUND))))
            samples += times
            run_us = statistics.fmean(times)
    return statistics.median(samples)


class GraphTimer:
    """Replays a run as a CUDA graph, back to back, with an event between each two replays."""

    def __init__(self, run: Run) -> None:
        self.run = run  # It owns the weights and inputs, of which the graph has only the addresses.
        self.graph = torch.cuda.CUDAGraph()
        with gpu_alone():
            warm_up(run)
            with torch.cuda.graph(self.graph, stream=torch.cuda.current_stream()):
                run()
            warm_up(self.graph.replay)

    def __call__(self, warmup_s: float, duration_s: float) -> float:
        return median_us(self.time_round, warmup_s, duration_s)

    def time_round(self, runs: int) -> list[float]:
        events = [torch.cuda.Event(enable_timing=True) for _ in range(runs + 1)]
        for event in events:  # The first replay finds the GPU idle, so it is not timed.
            self.graph.replay()
            event.record()
        events[-1].synchronize()
        return [1000 * start.elapsed_time(end) for start, end in itertools.pairwise(events)]
