"""Running rows on an engine whose inputs and outputs all have the batch as their first axis."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule._core import Error
from ferrule._engine import Engine

Rows = dict[str, NDArray[Any]]


def _row_count(rows: Rows) -> int:
    return len(next(iter(rows.values())))


def _converted(name: str, value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """JSON and tables have few types of number, so any will do whose values fit."""
    try:
        given = np.asarray(value)
        if given.dtype == object:
            given = np.array(value := given.tolist())
    except ValueError as error:
        raise Error(f"the rows of input {name!r} differ in shape") from error
    if given.dtype == dtype:
        return given
    if given.dtype.kind not in "biuf":
        raise Error(f"input {name!r} holds {given.dtype.name} elements, not numbers")
    if dtype.kind in "iu" and given.dtype.kind == "f" and not isinstance(value, np.ndarray):
        # NumPy rounds a list's integers to float64 if a float is among them, or one of 2**63 or more.
        given = np.array(value, object)
    with np.errstate(all="ignore"), contextlib.suppress(OverflowError, ValueError):
        array = given.astype(dtype)
        if dtype.kind in "biu":
            fits = np.array_equal(array, given)
        else:
            fits = np.array_equal(np.isfinite(array), np.isfinite(given))
        if fits:
            return array
    raise Error(f"input {name!r} has values that are no {dtype.name}")


class Batcher:
    """No run has more than `most_rows`. For an engine of a fixed batch, rows are padded to that batch."""

    def __init__(self, engine: Engine, most_rows: int) -> None:
        self._engine = engine
        self._inputs = engine.inputs
        if not self._inputs or any(not each.shape for each in self._inputs):
            raise Error("to run in batches, a model needs inputs, each with the batch as its first axis")
        self._fixed_rows = self._inputs[0].shape[0]
        self._most_rows = self._fixed_rows or most_rows

    @property
    def input_names(self) -> list[str]:
        return [each.name for each in self._inputs]

    def checked(self, request: Any) -> Rows:
        """The request's arrays in the inputs' types."""
        if not isinstance(request, Mapping) or set(request) != set(self.input_names):
            given = list(request) if isinstance(request, Mapping) else type(request).__name__
            raise Error(f"the model takes the inputs {self.input_names}, but got {given}")
        rows = {each.name: _converted(each.name, request[each.name], each.dtype) for each in self._inputs}
        for each in self._inputs:
            shape = rows[each.name].shape
            if len(shape) != len(each.shape) or shape[0] == 0:
                raise Error(
                    f"input {each.name!r} has the shape {shape}, but needs {len(each.shape)} axes and a row"
                )
            if shape[0] != _row_count(rows):
                raise Error(
                    f"input {each.name!r} has {shape[0]} rows, but the first input has {_row_count(rows)}"
                )
        return rows

    def run(self, rows: Rows) -> Rows:
        parts = [
            self._run_once({name: array[first : first + self._most_rows] for name, array in rows.items()})
            for first in range(0, _row_count(rows), self._most_rows)
        ]
        return _joined(parts)

    def run_each(self, requests: Sequence[Rows]) -> list[Rows | Error]:
        """Joins the requests whose rows have one shape. A request that fails does so alone."""
        groups: dict[Any, list[int]] = {}
        for position, rows in enumerate(requests):
            groups.setdefault(tuple(array.shape[1:] for array in rows.values()), []).append(position)
        results: dict[int, Rows | Error] = {}
        for group in groups.values():
            results.update(
                zip(group, self._run_joined([requests[position] for position in group]), strict=True)
            )
        return [results[position] for position in range(len(requests))]

    def _run_joined(self, requests: Sequence[Rows]) -> list[Rows | Error]:
        try:
            outputs = self.run(_joined(requests))
        except Error as error:
            return [error] if len(requests) == 1 else [self._run_joined([rows])[0] for rows in requests]
        ends = np.cumsum([_row_count(rows) for rows in requests])
        return [
            {name: array[end - _row_count(rows) : end] for name, array in outputs.items()}
            for rows, end in zip(requests, ends, strict=True)
        ]

    def _run_once(self, rows: Rows) -> Rows:
        count = _row_count(rows)
        if self._fixed_rows is not None and count < self._fixed_rows:
            # Zeros might be no valid indices.
            repeating = np.minimum(np.arange(self._fixed_rows), count - 1)
            rows = {name: array[repeating] for name, array in rows.items()}
        outputs = self._engine.run(rows)
        for name, array in outputs.items():
            if array.shape[:1] != (_row_count(rows),):
                raise Error(
                    f"output {name!r} has the shape {array.shape}, so its first axis is not the batch"
                )
        return {name: array[:count] for name, array in outputs.items()}


def _joined(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    try:
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    except ValueError as error:
        raise Error(f"the shape of an output's rows differs from run to run: {error}") from error
