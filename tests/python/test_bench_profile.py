"""`bench --profile`, read back as docs/profile-format.md describes the file."""

import json
import sqlite3
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import onnx
import pytest

import small_models as models
from small_models import normal


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def bench(cli, device):
    def run(*words, **options):
        common = (
            "--device",
            device,
            "--effort",
            0,
            "--warmup",
            0,
            "--iterations",
            5,
            "--profile",
            "p.ferrule",
        )
        return cli("bench", "m.onnx", *common, *words, **options)

    return run


def query(sql):
    with closing(sqlite3.connect("p.ferrule")) as database:
        return database.execute(sql).fetchall()


def edges():
    return set(
        query(
            "SELECT a.name, b.name FROM step_reads JOIN steps a ON a.id = reads JOIN steps b ON b.id = step"
        )
    )


def assert_steps_fill_the_runs():
    events = query("SELECT start_ns, duration_ns FROM events ORDER BY id")
    assert all(start + duration == following for (start, duration), (following, _) in pairwise(events))
    runs = [ns for (ns,) in query("SELECT duration_ns FROM iterations")]
    each = len(events) // len(runs)
    assert len(runs) == 5 and min(runs) > 0
    assert [sum(ns for _, ns in events[i * each : (i + 1) * each]) for i in range(5)] == runs


def test_steps_have_nodes_work_and_edges_and_the_heavy_one_takes_longest(bench):
    text = """(float[N, 16] x) => (float[N, 1024] y, float[N, 8] side) {
        a = MatMul(x, widen)  r = Relu(a)
        y = MatMul(r, heavy)
        side = MatMul(r, narrow)
    }"""
    models.save("m.onnx", text, widen=normal(16, 4096), heavy=normal(4096, 1024), narrow=normal(4096, 8))
    printed = bench("--shape", "x:512x16", "--no-check").stdout
    assert "Throughput" in printed and "r_node" in printed
    assert_steps_fill_the_runs()
    nodes = dict(query("SELECT onnx_node, name FROM step_nodes JOIN steps ON steps.id = step"))
    assert nodes["a_node"] == nodes["r_node"]
    assert edges() == {(nodes["r_node"], nodes["y_node"]), (nodes["r_node"], nodes["side_node"])}
    name, flops, size = query("""SELECT steps.name, flops, steps.bytes FROM events
        JOIN names ON names.id = events.name JOIN steps ON steps.name = names.text
        GROUP BY steps.id ORDER BY min(duration_ns) DESC""")[0]
    assert (name, flops) == (nodes["y_node"], 2 * 512 * 4096 * 1024)
    assert size == 4 * (512 * 4096 + 4096 * 1024 + 512 * 1024)
    [(bandwidth, peak)] = query("SELECT memory_bytes_per_s, flops_per_s + clock_hz FROM devices")
    assert bandwidth > 1e8 and peak > 1e8


def test_a_super_kernel_has_the_precision_of_its_product(bench, device):
    if device == "cpu":
        pytest.skip("only a GPU has super kernels")
    text = "(float[64, 64] x) => (float[64, 64] y) { r = Softmax<axis = 0>(x)  y = MatMul(r, w) }"
    models.save("m.onnx", text, w=normal(64, 64))
    bench("--precision", "fp16", "--super-kernel", "s=*")
    assert query("SELECT precision FROM steps WHERE kind = 'super kernel'") == [("fp16",)]


def test_a_loop_counts_each_launch_and_links_through_its_body(bench):
    text = """(float[4, 8] x) => (float[4, 8] y) {
        first = MatMul(x, w)
        trips = Constant <value = int64 {3}> ()
        last = Loop (trips, , first) <body = g (int64 i, bool go, float[4, 8] v)
                                            => (bool on, float[4, 8] next) {
            on = Identity(go)
            next = MatMul(v, w)
        }>
        y = MatMul(last, w)
    }"""
    model = models.model_of(text, w=normal(8, 8) / 3)
    model.graph.node[2].attribute[0].g.node[1].name = "inner"
    onnx.save(model, "m.onnx")
    bench("--precision", "fp32")
    assert_steps_fill_the_runs()
    launches = query("""SELECT count(*) FROM events JOIN names ON names.id = events.name
        JOIN steps ON steps.name = names.text WHERE steps.kind = 'matmul' GROUP BY steps.id ORDER BY 1""")
    assert launches == [(5,), (5,), (15,)]
    [inner] = [name for (name,) in query("SELECT name FROM steps") if "inner" in name]
    assert {("first_node", inner), (inner, "y_node")} <= edges()


def test_nodes_of_one_name_stay_apart(bench):
    model = models.model_of(
        "(float[4, 8] x) => (float[4, 8] y) { a = MatMul(x, w)  y = MatMul(a, w) }", w=normal(8, 8)
    )
    for node in model.graph.node:
        node.name = "same"
    onnx.save(model, "m.onnx")
    assert json.loads(bench("--json", "-").stdout)["runs"] == 5
    assert len(set(query("SELECT name FROM steps WHERE kind = 'matmul'"))) == 2


def test_a_path_that_cannot_be_used_fails_before_the_build(cli):
    onnx.save(models.convolution(1), "m.onnx")
    before = Path("m.onnx").read_bytes()
    assert "being read" in cli("bench", "m.onnx", "--profile", "m.onnx", status=1).stderr
    assert cli("bench", "m.onnx", "--profile", "absent/p", status=1).stdout == ""
    cli("bench", "m.onnx", "--profile", "-", status=2)
    cli("bench", "m.onnx", "--profile", "a", "--json", "a", status=2)
    assert Path("m.onnx").read_bytes() == before
