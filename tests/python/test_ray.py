"""Ray Serve and Ray Data, on two nodes that both run on this machine's loopback interface."""

import gc
import importlib.util
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import ferrule
from small_models import model_of, normal

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs Ray")]
EXAMPLE = Path(__file__).resolve().parents[2] / "examples/ray_service.py"
WEIGHTS, INPUTS = normal(8, 4, seed=1), normal(10_000, 8)
WANTED = np.tanh(INPUTS.astype(np.float64) @ WEIGHTS)
MODEL = model_of("(float[N, 8] x) => (float[N, 4] y) { p = MatMul(x, w)  y = Tanh(p) }", w=WEIGHTS)


@pytest.fixture(scope="module")
def ray(device):
    """Ray reads its settings as it is imported. With a GPU, both nodes claim the same one."""
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        # Without this file Ray asks the clouds' metadata servers where it is, even with its statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        settings = {"HOME": home, "RAY_TMPDIR": home, "RAY_USAGE_STATS_ENABLED": "0"}
        for name, value in (settings | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}).items():
            patch.setenv(name, value)
        patch.setenv("PYTHONPATH", os.pathsep.join(map(os.path.abspath, sys.path)))
        import ray
        from ray.cluster_utils import Cluster

        import ferrule.ray  # noqa: F401

        cluster = Cluster()
        try:
            for _ in range(2):
                cluster.add_node(
                    num_cpus=2,
                    num_gpus=int(device != "cpu"),
                    node_ip_address="127.0.0.1",
                    include_dashboard=False,
                )
            ray.init(cluster.address)
            assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"] * 2
            patch.setenv("RAY_ADDRESS", cluster.address)
            yield ray
        finally:
            ray.shutdown()
            cluster.shutdown()


@pytest.fixture(scope="module")
def engine(device):
    return ferrule.build(MODEL.SerializeToString(), device=device, precision="fp32")


@pytest.fixture(scope="module")
def url(ray):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    ray.serve.start(proxy_location="HeadOnly", http_options={"host": "127.0.0.1", "port": port})
    yield f"http://127.0.0.1:{port}/"
    ray.serve.shutdown()


def workers(ray, kind):
    """The node of each living one, by its process."""
    actors = [actor for actor in ray._private.state.actors().values() if kind in actor["ActorClassName"]]
    return {actor["Pid"]: actor["Address"]["NodeID"] for actor in actors if actor["State"] == "ALIVE"}


def post(url, body):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(url, body.encode(), timeout=60) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as refusal:
        return refusal.code, json.load(refusal)


def test_a_dataset_comes_back_whole_although_a_worker_is_killed(ray, engine, device, tmp_path):
    marker, inputs, engine_type = tmp_path / "killed", INPUTS, ferrule.Engine

    def fetch(batch):
        """Ray runs this in the stage's own workers."""
        if 5000 in batch["id"] and not marker.exists():
            marker.write_text(str([each.device for each in gc.get_objects() if type(each) is engine_type]))
            os.kill(os.getpid(), signal.SIGKILL)
        return batch | {"x": inputs[batch["id"]]}

    gpus = int(device != "cpu")
    dataset = ray.data.range(len(INPUTS), override_num_blocks=40).map_batches(
        fetch, batch_size=32, num_cpus=1, num_gpus=gpus
    )
    pool = ray.data.ActorPoolStrategy(size=2 if gpus else 3)
    rows = ferrule.ray.map_batches(dataset, engine, compute=pool).take_all()
    assert marker.read_text() == str(["cpu" if device == "cpu" else "cuda:0"])
    rows.sort(key=lambda row: row["id"])
    assert [row["id"] for row in rows] == list(range(len(INPUTS))) and set(rows[0]) == {"id", "y"}
    np.testing.assert_allclose([row["y"] for row in rows], WANTED, atol=1e-5)


def test_requests_come_back_whole_although_a_replica_is_killed(ray, engine, url):
    handle = ray.serve.run(ferrule.ray.deployment(engine, num_replicas=2, max_replicas_per_node=1))
    replicas = workers(ray, "ServeReplica")
    assert len(set(replicas.values())) == 2
    ask, victim = runpy.run_path(str(EXAMPLE))["ask"], min(replicas)
    parts = np.split(
        INPUTS, np.sort(np.random.default_rng(0).choice(np.arange(1, 10_000), 1499, replace=False))
    )

    def send(position):
        if position == len(parts) // 2:
            os.kill(victim, signal.SIGKILL)
        return ask(handle, {"x": parts[position]})["y"]

    with ThreadPoolExecutor(32) as clients:
        answers = list(clients.map(send, range(len(parts))))
    assert victim not in workers(ray, "ServeReplica")
    np.testing.assert_allclose(np.concatenate(answers), WANTED, atol=1e-5)

    status, answer = post(url, json.dumps({"x": [INPUTS[0].tolist(), [float("nan")] * 8]}))
    assert status == 200 and answer["y"] == [pytest.approx(WANTED[0], abs=1e-5), [None] * 4]
    for body, message in [('{"x": [[1, 2]]}', "'x'"), ('{"z": 1}', "takes the inputs"), ("{", "line 1")]:
        status, answer = post(url, body)
        assert status == 400 and message in answer["error"]
    with pytest.raises(Exception, match="takes the inputs"):
        handle.remote({}).result()
    ray.serve.delete("default")


def test_requests_that_arrive_together_share_a_run(ray, url, tmp_path):
    text = "(float[N] x) => (float[N] y) { total = ReduceSum(x)  y = Mul(x, total) }"
    ferrule.build(model_of(text).SerializeToString(), device="cpu").save(tmp_path / "m.engine")
    handle = ray.serve.run(
        ferrule.ray.deployment(tmp_path / "m.engine", max_batch_size=12, batch_wait_timeout_s=60)
    )
    responses = [handle.remote({"x": [1]}) for _ in range(12)]
    assert [response.result()["y"][0] for response in responses] == [12] * 12
    ray.serve.delete("default")


def test_the_example(url, tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")
    command = [sys.executable, EXAMPLE, tmp_path / "m.onnx"]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=300, check=True).stdout
    assert "100 answers, each of {'y': (1, 4)}" in printed
