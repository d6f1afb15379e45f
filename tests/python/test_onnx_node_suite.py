"""ONNX's own operator tests. Each case passes, or is refused with a message that names what it lacks.

onnx 1.22 ships the cases and later releases do not: FERRULE_ONNX_NODE_DATA may name a copy of their folder.
"""

import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import ferrule
from onnx_cases import assert_outputs, build, read_tensors, recorded_tolerances, run_data_set

SHIPPED = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"
SUITE = Path(os.environ.get("FERRULE_ONNX_NODE_DATA", SHIPPED))
CASES = sorted(path.parent.name for path in SUITE.glob("*/model.onnx"))

INTEGER_TYPES = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
SUPPORTED_TYPES = {
    getattr(TensorProto, name) for name in ("BOOL", "FLOAT16", "BFLOAT16", "FLOAT", "DOUBLE", *INTEGER_TYPES)
}
# Their expected outputs are NumPy's random numbers, so only types and shapes can agree.
DRAWS_NUMBERS = re.compile(r"test_bernoulli|test_training_dropout(?!_zero_ratio)")


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def reasons_to_refuse(model):
    """The names of what the model uses and Ferrule lacks."""
    reasons = {
        node.op_type for node in nodes_of(model.graph) if node.domain or node.op_type == "ImageDecoder"
    }
    for value in (*model.graph.input, *model.graph.output):
        kind = value.type.WhichOneof("value").removesuffix("_type")
        if kind != "tensor":
            reasons.add(kind)
        elif value.type.tensor_type.elem_type not in SUPPORTED_TYPES:
            reasons.add(TensorProto.DataType.Name(value.type.tensor_type.elem_type).lower())
    return reasons


@pytest.mark.parametrize("name", CASES)
def test_case(name, device):
    folder = SUITE / name
    path = folder / "model.onnx"
    if reasons := reasons_to_refuse(onnx.load(path)):
        with pytest.raises(ferrule.Error, match="not supported") as refusal:
            build(path, device)
        message = str(refusal.value).replace(str(path), "")
        assert any(reason in message for reason in reasons)
        return

    engine = build(path, device)
    for data_set in sorted(folder.glob("test_data_set_*")):
        expected = read_tensors(data_set, "output")
        tolerances = recorded_tolerances(folder)
        if DRAWS_NUMBERS.match(name):
            outputs = run_data_set(engine, data_set).values()
            assert [(y.dtype, y.shape) for y in outputs] == [(y.dtype, y.shape) for y in expected]
            continue
        if name.startswith("test_dft"):
            # Terms as large as the largest output cancel to zero here.
            tolerances["atol"] = 1e-6 * np.abs(expected[0]).max()
        assert_outputs(run_data_set(engine, data_set), expected, **tolerances)


def test_nearly_all_of_the_suite_is_expected_to_pass():
    if not CASES:
        pytest.skip("this onnx has no node cases; set FERRULE_ONNX_NODE_DATA")
    compared = [
        name
        for name in CASES
        if not DRAWS_NUMBERS.match(name) and not reasons_to_refuse(onnx.load(SUITE / name / "model.onnx"))
    ]
    assert len(compared) >= 1500
