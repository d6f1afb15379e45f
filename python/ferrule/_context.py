"""Runs of an engine, with any kind of array."""

from collections.abc import Mapping
from typing import Any

from ferrule import _core
from ferrule._arrays import NUMPY, Kind, kind_of
from ferrule._core import Error

Arrays = Mapping[str, Any]

# How the libraries refuse an array.
_REFUSALS = (AttributeError, BufferError, RuntimeError, TypeError, ValueError)


def _kind_on_gpu(arrays: Arrays, role: str) -> Kind | None:
    for name, array in arrays.items():
        try:
            kind = kind_of(array)
            if kind.on_gpu(array):
                return kind
        except _REFUSALS as error:
            raise Error(f"{role} {name!r} is no array that a run can use: {error}") from error
    return None


def _export(arrays: Arrays, role: str, leader: Kind, stream: int | None) -> tuple[dict[str, object], bool]:
    """Also says whether any is of another kind than `leader`."""
    exported, mixed = {}, False
    for name, value in arrays.items():
        try:
            kind = kind_of(value)
            array = kind.as_input(value) if role == "input" else kind.as_output(value)
            if kind is leader or stream is None:
                exported[name] = kind.export(array)
            else:
                exported[name], mixed = kind.export_to(array, stream), True
        except _REFUSALS as error:
            raise Error(f"{role} {name!r} is no array that a run can use: {error}") from error
    return exported, mixed


class Context:
    """The memory in which an engine runs, made by `Engine.context`.

    Its runs follow one another, even on different streams. Give each thread or stream a context of its own
    for their runs to overlap.
    """

    def __init__(self, engine: _core.Engine) -> None:
        self._native = _core.Context(engine)
        device = engine.device()
        self._gpu = None if device == "cpu" else int(device.removeprefix("cuda:"))
        # That of the latest run. The next is likely to have the same.
        self._library: _core.ArrayLibrary | None = None

    def run(self, inputs: Arrays, outputs: Arrays | None = None) -> dict[str, Any]:
        """Runs the model, and returns all its outputs by name, in the model's order.

        The results are of the kind, and on the device, of the first array on the GPU, or else of the first
        input. If all arrays are PyTorch's, or all CuPy's, on the GPU, the run is queued on that library's
        current stream like one of its own operations, and is not waited for.

        Args:
            inputs: Every input by name, with exactly its type: arrays of NumPy, PyTorch, CuPy or JAX, or
                anything else with `__dlpack__`.
            outputs: Contiguous arrays to write some or all outputs into, with exactly their types and shapes.
        """
        if self._library and type(inputs) is dict and (outputs is None or type(outputs) is dict):
            results = self._native.run_directly(inputs, outputs, self._library)
            if results is not None:
                return results
        return self._run_any(inputs, outputs)

    def _run_any(self, inputs: Arrays, outputs: Arrays | None) -> dict[str, Any]:
        if not isinstance(inputs, Mapping):
            raise Error(f"run takes a dict of input name to array, not {type(inputs).__name__}")
        if outputs is not None and not isinstance(outputs, Mapping):
            raise Error(f"outputs must be a dict of output name to array, not {type(outputs).__name__}")
        leader = _kind_on_gpu(inputs, "input") or (_kind_on_gpu(outputs, "output") if outputs else None)
        stream = leader.current_stream(self._gpu) if leader and self._gpu is not None else None
        leader = leader or (kind_of(next(iter(inputs.values()))) if inputs else NUMPY)
        self._library = leader.library
        given, mixed_inputs = _export(inputs, "input", leader, stream)
        targets, mixed_outputs = _export(outputs or {}, "output", leader, stream)
        waits = mixed_inputs or mixed_outputs or not leader.library
        return self._native.run(given, targets, stream, leader.library, leader.adopt, waits) | dict(
            outputs or {}
        )

    def wait(self) -> None:
        """Waits for the queued runs, and raises if one failed on the GPU, as by an index out of range.

        Without this call, the first run that starts after such a failure raises in its place.
        """
        self._native.wait()
