"""Profiles, and what `ferrule report` and `ferrule compare` make of them."""

import html
import json
import logging
import math
import operator
import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from ferrule import _core
from ferrule._arrays import NUMPY
from ferrule._context import _export
from ferrule._core import Error
from ferrule._engine import Engine, Path


class Profile:
    """Where a program's time went, from `profile` or `load_profile`. A notebook shows its report."""

    def __init__(self, native: _core.Profile, label: str) -> None:
        self._native = native
        self._label = label

    def save(self, path: Path) -> None:
        """Writes Ferrule's profile format. `path` holds its old content or the whole profile."""
        self._native.save(os.fsencode(path))

    def __repr__(self) -> str:
        return f"<ferrule.Profile {self._label!r}>"

    def _repr_html_(self) -> str:
        return report(self)._repr_html_()


class _Analysis:
    def __init__(self, native: _core.Analysis) -> None:
        self._native = native

    @cached_property
    def _fields(self) -> dict[str, Any]:
        return self.to_dict()

    @property
    def findings(self) -> list[dict[str, Any]]:
        """By falling time at stake, each with `id`, `message`, `evidence`, `remedy` and more."""
        return self._fields["findings"]

    def to_dict(self) -> dict[str, Any]:
        """All that the command's `--format json` holds."""
        return json.loads(self._native.render("json"))

    def save(self, path: Path, format: str | None = None) -> None:
        """Writes it as "table", "csv", "json" or "html", or a report as "perfetto" or "op-statistic".

        The default follows the ending of `path`, and else is "table". A table has every row. Notices
        that the format has no room for are warnings of the logger `ferrule`.
        """
        ending = os.path.splitext(path)[1][1:]
        format = format or (ending if ending in ("csv", "json", "html") else "table")
        self._native.save(os.fsencode(path), format)
        if format in ("csv", "perfetto", "op-statistic"):
            for notice in self._fields["notices"]:
                logging.getLogger("ferrule").warning("%s", notice)

    def __repr__(self) -> str:
        return self._native.render("table").decode(errors="replace").rstrip("\n")

    def _repr_html_(self) -> str:
        # In a frame of its own, the page's styles and scripts cannot meet the notebook's.
        page = html.escape(self._native.render("html").decode(errors="replace"))
        style = "width: 100%; height: 720px; border: 0; resize: vertical"
        return f'<iframe title="Ferrule" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


class Report(_Analysis):
    """The explanation of one profile. It prints as a table, and a notebook shows it as a page."""

    @property
    def total_kernel_ns(self) -> float:
        """The time of all kernels, over all iterations."""
        return self._fields["total_kernel_ns"]

    @property
    def kernels(self) -> list[dict[str, Any]]:
        """By falling time, each with `name`, `total_ns`, `count`, `onnx_nodes` and more."""
        return self._fields["kernels"]


class Comparison(_Analysis):
    """Why one profile is slower than another. It prints as a table, and a notebook shows it as a page."""

    @property
    def gain_percent(self) -> float:
        """(a - b) / a x 100, which is positive if b is faster."""
        return self._fields["gain_percent"]

    @property
    def rows(self) -> list[dict[str, Any]]:
        """Kernels that do the same work, by falling difference, each with `name`, `a_ns`, `b_ns` and more."""
        return self._fields["rows"]


def _count(iterations: int | None) -> int | None:
    if iterations is None:
        return None
    if not hasattr(iterations, "__index__") or not 1 <= iterations < 2**63:
        raise Error(f"iterations is {iterations!r}, but must be a whole number from 1")
    return operator.index(iterations)


def _opened(source: Profile | Path) -> Profile:
    return source if isinstance(source, Profile) else load_profile(source)


def profile(
    engine: Engine,
    inputs: Mapping[str, Any] | None = None,
    *,
    warmup: float = 0.2,
    duration: float = 1.0,
) -> Profile:
    """Times each step of an engine, as `ferrule bench --profile` does.

    Args:
        inputs: Arrays in host memory, by name. Those not given are filled with seeded random values.
        warmup: Seconds to run before timing.
        duration: Seconds to time. It makes from 10 to 200 runs.
    """
    if not isinstance(engine, Engine):
        raise Error(f"profile takes an engine from build or load, not {type(engine).__name__}")
    if not isinstance(inputs, Mapping | None):
        raise Error(f"profile takes a dict of input name to array, not {type(inputs).__name__}")
    for name, seconds in (("warmup", warmup), ("duration", duration)):
        if not 0 <= seconds < math.inf:
            raise Error(f"{name} is {seconds}, but must be 0 or more seconds")
    given, _ = _export(inputs or {}, "input", NUMPY, None)
    native = _core.Profile.of_engine(engine._native, given, warmup, duration)
    return Profile(native, os.path.basename(os.fsdecode(native.subject())))


def load_profile(path: Path) -> Profile:
    """Reads a file or a folder of Ferrule's, or of nsys, ncu, nvprof, PyTorch, trtexec or msprof."""
    if not isinstance(path, str | os.PathLike):
        raise Error(f"a profile is a Profile or a path, not {type(path).__name__}")
    return Profile(_core.Profile.read(os.fsencode(path)), os.path.basename(os.path.normpath(path)))


def report(profile: Profile | Path, *, iterations: int | None = None) -> Report:
    """Explains a profile. `iterations` is how many inferences it holds, where it does not show that."""
    return Report(_core.Analysis.report(_opened(profile)._native, _count(iterations)))


def compare(
    a: Profile | Path, b: Profile | Path, *, iterations: int | tuple[int | None, int | None] | None = None
) -> Comparison:
    """Tells why one profile is slower than another. `iterations` is the inferences in both, or in each."""
    counts = iterations if isinstance(iterations, tuple) else (iterations, iterations)
    if len(counts) != 2:
        raise Error(f"iterations is {iterations!r}, but must be one number or a pair")
    first, second = _opened(a), _opened(b)
    a_side = first._native, os.fsencode(first._label), _count(counts[0])
    b_side = second._native, os.fsencode(second._label), _count(counts[1])
    return Comparison(_core.Analysis.compare(*a_side, *b_side))
