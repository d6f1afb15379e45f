"""Profiles, reports and comparisons from Python."""

import json
from pathlib import Path

import numpy as np
import pytest

import ferrule
from small_models import convolution, normal, reduction_over_given_axes

EVERY_PART = Path(__file__).parents[1] / "fixtures" / "format_1.ferrule"
BRIEFLY = {"warmup": 0, "duration": 0}


@pytest.fixture(scope="module")
def engine(device):
    return ferrule.build(convolution().SerializeToString(), device=device, effort=0)


def summary(path, nanoseconds):
    path.write_text(f"Name,Total Time (ns)\nmatmul,{nanoseconds}\nrelu,100\n")
    return path


def test_an_engine_is_profiled_on_the_given_inputs(engine, cli, tmp_path):
    def flops(profile):
        rooflines = [kernel["roofline"] for kernel in ferrule.report(profile).kernels]
        return max(roofline["flops"] or 0 for roofline in rooflines if roofline)

    profile = ferrule.profile(engine, {"x": normal(3, 8, 6, 6)}, **BRIEFLY)
    assert flops(profile) == 3 * flops(ferrule.profile(engine, **BRIEFLY))
    profile.save(tmp_path / "p.ferrule")
    by_command = json.loads(cli("report", tmp_path / "p.ferrule", "--format", "json").stdout)
    assert ferrule.report(profile).to_dict() == by_command


def test_random_values_never_decide_an_axis(device):
    engine = ferrule.build(reduction_over_given_axes().SerializeToString(), device=device, effort=0)
    with pytest.raises(ferrule.Error, match="axes"):
        ferrule.profile(engine, **BRIEFLY)
    report = ferrule.report(ferrule.profile(engine, {"axes": np.array([1])}, **BRIEFLY))
    assert ["y_node"] in [kernel["onnx_nodes"] for kernel in report.kernels]


@pytest.mark.parametrize("form", ["table", "csv", "json", "html", "perfetto", "op-statistic"])
def test_a_saved_report_is_the_commands(cli, tmp_path, form):
    path = tmp_path / f"report.{form}"
    ferrule.report(EVERY_PART).save(path, form if form in ("perfetto", "op-statistic") else None)
    assert path.read_text() == cli("report", EVERY_PART, "--all", "--format", form).stdout


def test_no_export_hides_that_a_profile_is_incomplete(tmp_path, caplog):
    event = {"ph": "X", "cat": "kernel", "name": "k", "ts": 1, "dur": 2}
    whole, cut, dropping, out = (tmp_path / name for name in ["whole", "cut", "dropping", "out"])
    whole.write_text(json.dumps({"traceEvents": [event, event]}))
    cut.write_text(whole.read_text()[:-10])
    dropping.write_text(json.dumps({"traceEvents": [event, event | {"dur": -1}]}))
    for path, reason in [(whole, None), (cut, "the file is incomplete"), (dropping, "1 dropped event")]:
        for form in ["csv", "op-statistic", "perfetto"]:
            caplog.clear()
            ferrule.report(path).save(out, form)
            assert ("cut short" in caplog.text or "dropped" in caplog.text) == bool(reason)
        again = ferrule.report(out).to_dict()
        assert again["incomplete"] == ("(incomplete)" in out.read_text()) == bool(reason)
        assert not reason or reason in str(again["notices"])


def test_a_comparison_is_the_commands(cli, tmp_path):
    a, b = summary(tmp_path / "a.csv", 900), summary(tmp_path / "b.csv", 400)
    assert ferrule.report(a).total_kernel_ns == 1000
    comparison = ferrule.compare(ferrule.load_profile(a), b)
    assert (comparison.gain_percent, comparison.rows[0]["name"]) == (50, "matmul")
    assert f"{comparison}\n" == cli("compare", a, b).stdout
    assert ferrule.compare(a, b, iterations=(4, 1)).gain_percent == -100


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda engine: ferrule.report("absent.csv"), "absent.csv"),
        (ferrule.report, "not Engine"),
        (lambda engine: ferrule.report(EVERY_PART, iterations=0), "iterations is 0"),
        (lambda engine: ferrule.compare(EVERY_PART, EVERY_PART, iterations=1.5), "iterations is 1.5"),
        (lambda engine: ferrule.report(EVERY_PART).save("r", "pdf"), "'pdf' is none of"),
        (lambda engine: ferrule.profile("model.onnx"), "not str"),
        (lambda engine: ferrule.profile(engine, duration=float("nan")), "duration is nan"),
        (lambda engine: ferrule.profile(engine, {"z": normal(1)}), "'z'"),
        (lambda engine: ferrule.profile(engine, {"x": normal(2, 2)}), "'x'"),
        (lambda engine: ferrule.profile(engine, {"x": np.ones((1, 8, 6, 6), np.int8)}), "int8"),
    ],
)
def test_a_mistake_is_named(engine, call, cause):
    with pytest.raises(ferrule.Error, match=cause):
        call(engine)
