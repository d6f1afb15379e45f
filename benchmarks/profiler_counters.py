"""Holds the counters of several launches of a kernel against ncu's, for profiler.py."""

import csv
import statistics
from collections.abc import Iterable
from dataclasses import dataclass

ROUNDS = 4
TOLERANCE = 0.05
# ncu prints two decimals.
ROUNDING = 0.005

Reading = tuple[str, str, float]


def read_ncu(log: str, names: list[str]) -> list[Reading]:
    _units, *rows = csv.DictReader(line for line in log.splitlines() if line.startswith('"'))
    return [(row["Kernel Name"], name, float(row[name].replace(",", ""))) for row in rows for name in names]


def by_kernel(readings: Iterable[Reading]) -> dict[str, dict[str, list[float]]]:
    values: dict[str, dict[str, list[float]]] = {}
    for kernel, name, value in readings:
        values.setdefault(kernel.split("(")[0], {}).setdefault(name, []).append(value)
    return values


def span(runs: list[float]) -> str:
    return f"{min(runs):.4g} to {max(runs):.4g}"


@dataclass
class Pair:
    """One counter, from each launch."""

    ours: list[float]
    of_ncu: list[float]

    @property
    def repeats(self) -> bool:
        """Counters of work that a kernel hardly does are noise, in either tool."""
        return max(self.of_ncu) - min(self.of_ncu) <= TOLERANCE * min(self.of_ncu)

    @property
    def agrees(self) -> bool:
        ours, theirs = statistics.median(self.ours), statistics.median(self.of_ncu)
        return abs(ours - theirs) <= max(TOLERANCE * theirs, ROUNDING)

    def __str__(self) -> str:
        return f"is {span(self.ours)}; ncu has {span(self.of_ncu)}"
