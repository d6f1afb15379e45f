"""Serves a model on Ray with dynamic batching, and sends it some requests. It needs `ferrule[ray]`.

    python examples/ray_service.py model.onnx --replicas 2 [--stay]

It joins the cluster of $RAY_ADDRESS, or starts one on this machine. With --stay it goes on answering JSON
such as {"input": [[0.5, 1, 2]]} at http://127.0.0.1:8000/.
"""

import argparse
import signal
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from ray import serve
from ray.exceptions import RayActorError

import ferrule
import ferrule.ray


def ask(handle: Any, request: dict[str, Any], retries: int = 3) -> Any:
    """Serve replaces a replica that dies, but fails the requests that it held. A run is safe to repeat."""
    try:
        return handle.remote(request).result()
    except RayActorError:
        if retries == 0:
            raise
        return ask(handle, request, retries - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve an ONNX model whose first axis is the batch.")
    parser.add_argument("model")
    parser.add_argument("--replicas", type=int, default=1)
    parser.add_argument("--stay", action="store_true", help="go on serving until Ctrl-C")
    settings = parser.parse_args()

    engine = ferrule.build(settings.model)
    handle = serve.run(ferrule.ray.deployment(engine, max_batch_size=32, num_replicas=settings.replicas))
    try:
        request = {
            each.name: np.ones([1, *(size or 1 for size in each.shape[1:])], each.dtype)
            for each in engine.inputs
        }
        with ThreadPoolExecutor(32) as clients:
            answers = list(clients.map(lambda _: ask(handle, request), range(100)))
        print(len(answers), "answers, each of", {name: array.shape for name, array in answers[0].items()})
        if settings.stay:
            signal.pause()
    finally:
        serve.delete("default")


if __name__ == "__main__":
    main()
