"""Marking super kernels, and what users are told of them. Planning for a GPU needs none."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import parser

import ferrule
from random_scopes import marked_model
from small_models import model_of, normal, onnx_runtime, relative_error

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "super_kernel"
FOR_HOPPER = ("--target", "sm_90", "--effort", "0", "--precision", "fp32")


def products(body, output="float[4, 8] y"):
    """Each MatMul is a step of its own, whose kernel in strict fp32 compiles quickly."""
    return model_of(f"(float[4, 8] x) => ({output}) {{ {body} }}", w=normal(8, 8))


def chain():
    return products("a1 = MatMul(x, w)  m = MatMul(a1, w)  a2 = MatMul(m, w)  y = MatMul(a2, w)")


def marked(model, nodes):
    for node in model.graph.node:
        for key, value in zip(
            ("super_kernel", "super_kernel_options"), nodes.get(node.name, ()), strict=False
        ):
            node.metadata_props.add(key=f"ferrule.{key}", value=value)
    return model


@pytest.fixture
def inspect(cli, tmp_path):
    def run(model, *flags, status=0):
        onnx.save(model, tmp_path / "model.onnx")
        result = cli("inspect", tmp_path / "model.onnx", *FOR_HOPPER, "--json", "-", *flags, status=status)
        return (json.loads(result.stdout)["steps"] if status == 0 else None), result.stderr

    return run


def launches(steps):
    return [((step["super_kernel"] or {}).get("scope"), step["onnx_nodes"]) for step in steps]


def test_a_scope_is_one_launch_and_other_steps_make_way(inspect):
    model = products(
        """a1 = MatMul(x, w)  after = MatMul(a1, w)  before = Gemm<transA = 1>(x, x)
           a2 = MatMul(a1, before)  a3 = MatMul(a2, w)  y = Gemm<transB = 1>(a3, after)""",
        "float[4, 4] y",
    )
    steps, _ = inspect(model, "--super-kernel", "s=a1*", "--super-kernel", "s=a?_node")
    assert launches(steps) == [
        (None, ["before_node"]),
        ("s", ["a1_node", "a2_node", "a3_node"]),
        (None, ["after_node"]),
        (None, ["y_node"]),
    ]
    members = steps[1]["super_kernel"]["members"]
    assert [member["name"] for member in members] == ["a1_node", "a2_node", "a3_node"]
    assert steps[1]["flops"] == sum(member["flops"] for member in members) > 0


def test_a_scope_splits_around_an_outside_step_unless_it_is_strict(inspect):
    why = "'m_node' is not in the scope, but must run between 'a1_node' and 'a2_node'"
    steps, said = inspect(chain(), "--super-kernel", "s=a*")
    assert launches(steps)[:3] == [("s", ["a1_node"]), (None, ["m_node"]), ("s", ["a2_node"])]
    assert steps[2]["super_kernel"]["notes"] == [why]
    assert said.count(why) == 1
    _, said = inspect(chain(), "--super-kernel", "s=a*", "--super-kernel-option", "s:strict=1", status=1)
    assert f"'s' is strict, but splits: {why}" in said


def test_an_unmarked_sum_with_an_outside_branch_does_not_split_a_scope(inspect):
    model = model_of(
        """(float[4, 8] x) => (float[4, 8] y) {
            a1 = MatMul(x, w)  m = MatMul(a1, w)  a2 = MatMul(a1, v)  y = Add(m, a2)
        }""",
        w=normal(8, 8),
        v=normal(8, 8, seed=1),
    )
    steps, _ = inspect(model, "--super-kernel", "s=a?_node", "--super-kernel-option", "s:strict=1")
    assert launches(steps) == [("s", ["a1_node", "a2_node"]), (None, ["m_node"]), (None, ["y_node"])]


@pytest.mark.parametrize(
    ("options", "why"),
    [
        (["form=chain", "blocks=9"], "a chain on sm_90 has at most 8 blocks, not 9"),
        (
            ["form=back-to-back"],
            "no back-to-back kernel takes its steps: matmul of 'a2_node', matmul of 'y_node'",
        ),
    ],
)
def test_an_option_that_cannot_be_met_is_named_or_refused(inspect, options, why):
    flags = [
        "--super-kernel=s=a2*",
        "--super-kernel=s=y*",
        *(f"--super-kernel-option=s:{o}" for o in options),
    ]
    assert inspect(chain(), *flags)[0][-1]["super_kernel"]["notes"] == [why]
    assert f"strict, but {why}" in inspect(chain(), *flags, "--super-kernel-option=s:strict=1", status=1)[1]


def test_a_scope_splits_where_the_host_must_act(inspect):
    model = products("a = MatMul(x, w)  n = NonZero(a)  y = Neg(n)", "int64[2, N] y")
    _, said = inspect(model, "--super-kernel", "s=*", "--super-kernel-option", "s:strict=1", status=1)
    assert "the host must read a size, branch or loop" in said


def test_fusion_keeps_scopes_apart_but_takes_in_unmarked_neighbours(inspect):
    model = products("a = Tanh(x)  b = Softmax(a)  y = Exp(b)")
    steps, _ = inspect(model, "--super-kernel", "p=a_node", "--super-kernel", "q=b_node")
    assert launches(steps) == [("p", ["a_node"]), ("q", ["b_node", "y_node"])]


def test_parts_of_a_concatenation_do_not_depend_on_each_other(inspect):
    model = model_of(
        """(float[4, 8] x) => (float[4, 24] y) {
            a1 = MatMul(x, w)  m = MatMul(x, w)  a2 = MatMul(a1, w)  a3 = MatMul(x, w)
            all = Concat<axis = 1>(a2, m, a3)  y = Softmax(all)
        }""",
        w=normal(8, 8),
    )
    steps, _ = inspect(model, "--super-kernel", "s=a?_node", "--super-kernel-option", "s:strict=1")
    assert [scope for scope, _ in launches(steps)] == ["s", None, None]


def test_metadata_marks_scopes_and_flags_overrule_it(inspect):
    model = marked(chain(), {"a1_node": ("s", " form = chain : strict=1 :"), "a2_node": ("s",)})
    assert "'s' is strict" in inspect(model, status=1)[1]
    steps, _ = inspect(model, "--super-kernel-option", "s:strict=0")
    assert [scope for scope, _ in launches(steps)] == ["s", None, "s", None]
    steps, _ = inspect(model, "--no-super-kernels")
    assert [step["super_kernel"] for step in steps] == [None] * 4


def test_the_body_of_a_function_is_in_the_scope_of_its_call(inspect):
    model = parser.parse_model(
        """<ir_version: 10, opset_import: ["": 19, "own": 1]>
        model (float[4, 8] x, float[8, 8] w) => (float[4, 8] y) {
            [call] t = own.twice(x, w)  [last] y = MatMul(t, w)
        }
        <domain: "own", opset_import: ["": 19]>
        twice (x, w) => (y) { [first] t = MatMul(x, w)  [second] y = MatMul(t, w) }"""
    )
    steps, _ = inspect(marked(model, {"call": ("s",)}))
    assert launches(steps) == [("s", ["call/first", "call/second"]), (None, ["last"])]


def test_equal_scopes_share_a_binary_in_a_build_and_across_builds(inspect, cli, tmp_path):
    flags = ["--super-kernel=p=a1*", "--super-kernel=p=m*", "--super-kernel=q=a2*", "--super-kernel=q=y*"]
    flags += ["--cache-dir", tmp_path / "cache"]

    def caching(*more):
        groups = [step["super_kernel"] for step in inspect(chain(), *flags, *more)[0]]
        return [(group["cache"], group["shares_binary_with"], group["from_disk"]) for group in groups]

    assert caching() == [("miss", None, False), ("hit", "p", False)]
    assert caching("--super-kernel-option=q:early-start=0") == [("hit", None, True), ("miss", None, False)]
    table = cli("inspect", tmp_path / "model.onnx", *FOR_HOPPER, *flags).stdout
    assert "2, with 4 members; cache hits 2, misses 0" in table
    assert "cache hit, shared with 'p'" in table


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--super-kernel=a*"], 2, "takes NAME=GLOB"),
        (["--super-kernel=s="], 2, "takes NAME=GLOB"),
        (["--super-kernel=my scope=*"], 2, "'my scope' cannot name a super kernel"),
        (["--super-kernel-option=strict=1"], 2, "takes NAME:KEY=VALUE"),
        (["--super-kernel-option=s:fast=1"], 2, "'fast' of super kernel 's' is not known"),
        (["--super-kernel-option=s:strict=yes"], 2, "is 'yes', but must be 0 or 1"),
        (["--super-kernel-option=s:form=ring"], 2, "auto, chain, back-to-back or persistent"),
        (["--super-kernel-option=s:blocks=-1"], 2, "must be from 1 to"),
        (["--super-kernel-option=s:blocks=2x"], 2, "must be from 1 to"),
        (["--super-kernel-option=s:blocks=2"], 1, "'s' has no nodes"),
        (["--super-kernel=s=z*"], 1, "no ONNX node matches 'z*'"),
        (
            ["--super-kernel=s=a*", "--super-kernel=t=*2*"],
            1,
            "'a2_node' is in two super kernels, 's' and 't'",
        ),
    ],
)
def test_wrong_scopes_are_refused_even_for_the_cpu(cli, tmp_path, flags, status, message):
    onnx.save(chain(), tmp_path / "model.onnx")
    assert message in cli("inspect", tmp_path / "model.onnx", "--device", "cpu", *flags, status=status).stderr


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ({"m_node": ("s", "strict")}, "node 'm_node': the option 'strict' is not of the form key=value"),
        ({"m_node": ("", "strict=1")}, "but no ferrule.super_kernel"),
        ({"m_node": ("s", "blocks=2"), "y_node": ("s", "blocks=4")}, "is '4', but was '2' before"),
    ],
)
def test_wrong_metadata_is_refused_unless_super_kernels_are_off(nodes, message):
    model = marked(chain(), nodes).SerializeToString()
    with pytest.raises(ferrule.Error, match=message):
        ferrule.build(model, device="cpu")
    assert ferrule.build(model, device="cpu", no_super_kernels=True).output_names == ("y",)


def test_python_marks_scopes_and_the_engine_keeps_them(cli, tmp_path):
    model = chain().SerializeToString()
    scopes = {"p": ["a1*", "m*"], "q": "y*"}
    options = {"p": {"strict": True, "form": "persistent", "blocks": 2}}
    engine = ferrule.build(
        model, target="sm_90", effort=0, super_kernels=scopes, super_kernel_options=options
    )
    engine.save(tmp_path / "e.engine")
    steps = json.loads(cli("inspect", tmp_path / "e.engine", "--json", "-").stdout)["steps"]
    assert [scope for scope, _ in launches(steps)] == ["p", None, "q"]
    assert steps[0]["super_kernel"]["form"] == "persistent"
    with pytest.raises(ferrule.Error, match="super_kernels must be like"):
        ferrule.build(model, super_kernels=["a*"])


@pytest.mark.parametrize("seed", range(6))
def test_random_scopes_over_random_graphs_agree_with_onnx_runtime(device, seed):
    model, inputs = marked_model(seed)
    engine = ferrule.build(model.SerializeToString(), device=device, precision="fp32", effort=0)
    for _ in range(2):
        for got, want in zip(engine.run(inputs).values(), onnx_runtime(model, inputs), strict=True):
            assert relative_error(got, want) < 1e-4


@pytest.mark.parametrize(("rows", "dtype"), [("5, 2, 3, 72", "int8"), ("3, 72", "uint8")])
def test_picked_int8_experts_are_multiplied_in_place(inspect, device, rows, dtype):
    random = np.random.default_rng(0)
    model = model_of(
        f"""({dtype}[{rows}] x, int64[5, 2] picks) => (int32[5, 2, 3, 40] y) {{
            matrices = Gather(table, picks)  y = MatMulInteger(x, matrices)
        }}""",
        table=random.integers(-128, 128, (4, 72, 40), np.int8),
    )
    x = random.integers(0, 256, json.loads(f"[{rows}]")).astype(dtype)
    picks = random.integers(-4, 4, (5, 2))
    table = onnx.numpy_helper.to_array(model.graph.initializer[0])
    got = ferrule.build(model.SerializeToString(), device=device, effort=0).run({"x": x, "picks": picks})["y"]
    np.testing.assert_array_equal(got, x.astype(np.int32) @ table[picks].astype(np.int32))
    steps, _ = inspect(model)
    assert [(step["kind"], step["int8"]) for step in steps] == [("matmul", True)]


def test_the_example_checks_both_builds_and_writes_their_statistics(program, device, tmp_path):
    command = [sys.executable, EXAMPLE / "compare.py", "--ferrule", program, "--device", device, "--effort=0"]
    said = subprocess.check_output([*command, "--iterations=2", "--duration=0.01"], cwd=tmp_path, text=True)
    assert said.count("Passed: every output") == 2
    assert "gain" in said.splitlines()[-1]
    counts = {}
    for variant in ("sk_model", "no_sk_model"):
        with open(tmp_path / "prof_result" / variant / "op_statistic.csv") as file:
            rows = list(csv.DictReader(file))
        assert sum(float(row["Ratio(%)"]) for row in rows) == pytest.approx(100, abs=0.01)
        counts[variant] = sum(int(row["Count"]) for row in rows if row["OP Type"] == "SuperKernel")
    assert counts == {"sk_model": 0 if device == "cpu" else 12, "no_sk_model": 0}


def test_the_example_is_six_super_kernels_of_five_binaries(cli, tmp_path):
    subprocess.check_call([sys.executable, EXAMPLE / "moe_model.py", tmp_path / "moe.onnx"])
    steps = json.loads(cli("inspect", tmp_path / "moe.onnx", *FOR_HOPPER, "--json", "-").stdout)["steps"]
    fused = {step["name"]: step for step in steps if step["super_kernel"]}
    sharing = {name: step["super_kernel"]["shares_binary_with"] for name, step in fused.items()}
    assert sharing == {"sk1": None, "sk2": None, "sk3": None, "sk4": "sk2", "sk5": None, "sk6": None}
    assert "slices 4" in fused["sk3"]["tactic"]
    # Reading through the top-k's slices does not pull the products into its scope.
    products = [step for step in steps if step["kind"] == "matmul"]
    assert [product["int8"] for product in products] == [True] * 6
