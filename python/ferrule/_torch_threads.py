"""Tracing beside other threads. PyTorch keeps the state of a trace in globals."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from torch._dynamo import eval_frame
from torch._dynamo.convert_frame import compile_lock


class _OwnAnnotations:
    """Stands for torch.fx.traceback, and lets only the thread that made it annotate."""

    def __init__(self, traceback: Any) -> None:
        self._traceback, self._thread = traceback, threading.get_ident()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._traceback, name)

    def annotate(self, annotation: dict[str, Any]) -> Any:
        is_own = threading.get_ident() == self._thread
        return self._traceback.annotate(annotation) if is_own else contextlib.nullcontext()


@contextlib.contextmanager
def tracing_alone() -> Iterator[None]:
    """Takes turns with other exports and with Dynamo.

    In PyTorch 2.11 every thread takes itself for the exporting one. Each call of a compiled function would
    then write to the trace's annotations, which hold the scopes, and might fail on them.
    """
    with compile_lock:
        traceback = eval_frame.fx_traceback
        eval_frame.fx_traceback = _OwnAnnotations(traceback)
        try:
            yield
        finally:
            eval_frame.fx_traceback = traceback
