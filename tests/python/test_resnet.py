"""ResNet-50 from the command line, end to end."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ferrule
from small_models import normal, onnx_runtime, relative_error

PROJECT = Path(__file__).resolve().parents[2]
FOR_HOPPER = ("--target", "sm_90", "--effort", 0, "--precision", "fp16")
MOST_STEPS = 58


def test_a_hopper_engine_is_fused_and_also_runs_on_the_cpu(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subprocess.run([sys.executable, PROJECT / "tools" / "demo_model.py", "m.onnx"], check=True)
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    cli("build", "m.onnx", "-o", "m.engine", "--shape", "input:2x3x224x224", *FOR_HOPPER, env=no_gpu)

    description = json.loads(cli("inspect", "m.engine", "--json", "-").stdout)
    assert len(description["steps"]) <= MOST_STEPS
    assert all(step["onnx_nodes"] for step in description["steps"])
    assert all(step["tensor_cores"] for step in description["steps"] if step["kind"] == "conv")
    assert description["arena_bytes"] <= 1.2 * description["peak_live_bytes"]

    x = normal(2, 3, 224, 224)
    np.save("x.npy", x)
    notice = cli("run", "m.engine", "--input", "x.npy", "-o", "out", env=no_gpu).stderr
    assert "the engine is for sm_90, so it is built again from its model for the CPU" in notice
    (want,) = onnx_runtime("m.onnx", {"input": x})
    assert relative_error(np.load("out/output_0.npy"), want) < 5e-3
    assert relative_error(want[0], want[1]) > 0.05, "the model must depend on its input"


@pytest.fixture
def exporter(monkeypatch):
    pytest.importorskip("torchvision")
    monkeypatch.syspath_prepend(PROJECT / "benchmarks")
    return pytest.importorskip("models")


@pytest.mark.slow
def test_the_pretrained_model_agrees_with_onnx_runtime(exporter, device, tmp_path):
    net = pytest.importorskip("timm").create_model("resnet50.a1_in1k", pretrained=True).eval()
    exporter.export(net, exporter.random_images(2), tmp_path / "m.onnx")
    engine = ferrule.build(tmp_path / "m.onnx", device=device, precision="fp32")
    for batch in (1, 3):
        inputs = {"input": normal(batch, 3, 224, 224, seed=batch)}
        assert (
            relative_error(engine.run(inputs)["output"], onnx_runtime(tmp_path / "m.onnx", inputs)[0]) < 1e-4
        )


@pytest.mark.slow
def test_both_exporters_give_the_same_plan(exporter, cli, tmp_path):
    plans = []
    for dynamo in (False, True):
        path = tmp_path / f"{dynamo}.onnx"
        exporter.export(exporter.MODELS["resnet50"].seeded(), exporter.random_images(2), path, dynamo)
        steps = json.loads(cli("inspect", path, *FOR_HOPPER, "--json", "-").stdout)["steps"]
        plans.append([(step["kind"], step["tactic"], step["bytes"]) for step in steps])
    assert plans[0] == plans[1] and len(plans[0]) <= MOST_STEPS
