"""Engines on a Ray cluster: a Serve deployment, and a Data stage. It needs the extra `ferrule[ray]`.

    handle = ray.serve.run(ferrule.ray.deployment(engine, num_replicas=4))
    results = ferrule.ray.map_batches(dataset, engine)

Every input and output of the model has the batch as its first axis, and rows do not depend on each other.
"""

import asyncio
import os
import tempfile
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

from ferrule._batching import Batcher, Rows
from ferrule._core import Error
from ferrule._engine import Engine, Path, load

__all__ = ["deployment", "map_batches"]


def _shipped(engine: Engine | Path) -> Any:
    """A path that every node can open, or else a reference to the engine file's bytes."""
    if isinstance(engine, str | os.PathLike):
        return os.path.abspath(engine)
    if not isinstance(engine, Engine):
        raise Error(f"give an Engine or the path of an engine file, not {type(engine).__name__}")
    with tempfile.TemporaryDirectory() as folder:
        engine.save(path := os.path.join(folder, "shipped.engine"))
        return ray.put(np.fromfile(path, np.uint8))


def _open_on_worker(shipped: Any) -> Engine:
    """Ray shows a worker only its own GPU, but all the cores of its node."""
    resources = ray.get_runtime_context().get_assigned_resources()
    device = "cuda" if resources.get("GPU") else "cpu"
    threads = max(1, int(resources.get("CPU", 1)))
    if isinstance(shipped, str):
        return load(shipped, device=device, threads=threads)
    with tempfile.TemporaryDirectory() as folder:
        content = ray.get(shipped) if isinstance(shipped, ray.ObjectRef) else shipped
        content.tofile(path := os.path.join(folder, "shipped.engine"))
        return load(path, device=device, threads=threads)


def _with_resources(options: dict[str, Any]) -> dict[str, Any]:
    """A worker takes a GPU if the cluster has any, unless the options say otherwise."""
    if not ray.is_initialized():
        ray.init()
    return {"num_cpus": 1, "num_gpus": 1 if ray.cluster_resources().get("GPU") else 0} | options


def _check_row_limit(name: str, rows: Any) -> None:
    if not isinstance(rows, int) or rows < 1:
        raise Error(f"{name} must be a positive integer, not {rows!r}")


def _as_json(array: NDArray[Any]) -> Any:
    """JSON has no NaN or infinity."""
    if array.dtype.kind in "biu":
        return array.tolist()
    floats = array.astype(np.float64)
    values = floats.astype(object)
    values[~np.isfinite(floats)] = None
    return values.tolist()


class _Replica:
    def __init__(self, shipped: Any, max_batch_size: int, batch_wait_timeout_s: float) -> None:
        self._batcher = Batcher(_open_on_worker(shipped), max_batch_size)
        self._run_batch.set_max_batch_size(max_batch_size)
        self._run_batch.set_batch_wait_timeout_s(batch_wait_timeout_s)

    @serve.batch  # type: ignore[untyped-decorator]
    async def _run_batch(self, requests: list[Rows]) -> list[Rows | Error]:
        # The next batch gathers meanwhile.
        return await asyncio.to_thread(self._batcher.run_each, requests)

    async def _answer(self, request: Any) -> Rows:
        result: Rows | Error = await self._run_batch(self._batcher.checked(request))
        if isinstance(result, Error):
            raise result
        return result

    async def __call__(self, request: Any) -> Any:
        if not isinstance(request, Request):
            return await self._answer(request)
        try:
            outputs = await self._answer(await request.json())
        except (Error, ValueError, RecursionError) as error:
            return JSONResponse({"error": str(error)}, status_code=400)
        return JSONResponse({name: _as_json(array) for name, array in outputs.items()})


def deployment(
    engine: Engine | Path, *, max_batch_size: int = 32, batch_wait_timeout_s: float = 0.002, **options: Any
) -> Any:
    """An application for `ray.serve.run`. It takes and gives a dict of name to rows, by handle or as JSON.

    Args:
        engine: An engine, which Ray hands out while this process lives, or a file that every node can open.
        max_batch_size: The most rows of one run. Requests that arrive together are joined up to that.
        batch_wait_timeout_s: How long a request may wait for others.
        options: Those of `ray.serve.deployment`, such as `num_replicas` and `ray_actor_options`.
    """
    _check_row_limit("max_batch_size", max_batch_size)
    # With Serve's own limit of five, no batch would ever fill.
    options.setdefault("max_ongoing_requests", 2 * max_batch_size)
    options.setdefault("name", "ferrule")
    options["ray_actor_options"] = _with_resources(options.get("ray_actor_options") or {})
    return serve.deployment(**options)(_Replica).bind(_shipped(engine), max_batch_size, batch_wait_timeout_s)


class _Stage:
    def __init__(self, shipped: Any, batch_size: int) -> None:
        self._batcher = Batcher(_open_on_worker(shipped), batch_size)

    def __call__(self, batch: Rows) -> Rows:
        names = self._batcher.input_names
        if missing := [name for name in names if name not in batch]:
            raise Error(f"the data has no column for the input {missing[0]!r}, only {list(batch)}")
        outputs = self._batcher.run(self._batcher.checked({name: batch[name] for name in names}))
        return {name: column for name, column in batch.items() if name not in names} | outputs


def map_batches(dataset: Any, engine: Engine | Path, *, batch_size: int = 32, **options: Any) -> Any:
    """A `ray.data.Dataset` in which the columns that are named as inputs have made way for the outputs.

    Args:
        engine: As for `deployment`.
        batch_size: The most rows of one run.
        options: Those of `Dataset.map_batches`, such as `compute` and `num_gpus`.
    """
    _check_row_limit("batch_size", batch_size)
    options = _with_resources(options)
    return dataset.map_batches(
        _Stage,
        fn_constructor_args=(_shipped(engine), batch_size),
        batch_size=batch_size,
        batch_format="numpy",
        **options,
    )
