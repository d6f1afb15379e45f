"""Small ONNX models, and their comparison with ONNX Runtime or with recorded outputs."""

import json
import zlib
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper, numpy_helper

import ferrule

INT64_MAX = np.iinfo(np.int64).max
MICROSOFT = "com.microsoft"


def floats(*shape, dtype=np.float32, seed=0):
    """Normal numbers that depend only on the arguments."""
    rng = np.random.default_rng(zlib.crc32(repr((shape, seed)).encode()))
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


def integers(low, high, *shape, dtype=np.int64, seed=0):
    rng = np.random.default_rng(zlib.crc32(repr((low, high, shape, seed)).encode()))
    return np.asarray(rng.integers(low, high, shape)).astype(dtype)


@dataclass
class Constant:
    """An input that models usually hold as an initializer."""

    value: np.ndarray


def constant(value, dtype=None):
    return Constant(np.asarray(value, dtype))


def ints(*values):
    return constant(values, np.int64)


def reals(*values):
    return constant(values, np.float32)


def weights(*shape, seed=1):
    return Constant(floats(*shape, seed=seed) * np.float32(0.4))


def declare(name, value, shape=None):
    element_type = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name, element_type, value.shape if shape is None else shape)


def parse(text, opset=18):
    """A model from a graph, and perhaps functions, in ONNX's text syntax."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>\n{text}')


def build(model, device, **options):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return ferrule.build(source, device=device, precision="fp32", effort=0, **options)


def run_onnxruntime(model, feed):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return ort.InferenceSession(source, options, providers=["CPUExecutionProvider"]).run(None, feed)


def assert_outputs(actual, expected, rtol=1e-4, atol=1e-5):
    for (name, ours), theirs in zip(actual.items(), expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
        if theirs.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs, err_msg=name)
        else:
            np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol, atol, err_msg=name)


def assert_agrees(model, device, *feeds, **options):
    """One engine gives ONNX Runtime's outputs on every feed."""
    engine = build(model, device, **options)
    for feed in feeds:
        assert_outputs(engine.run(feed), run_onnxruntime(model, feed))


def read_tensors(folder, stem):
    paths = sorted(folder.glob(f"{stem}_*.pb"), key=lambda path: int(path.stem.split("_")[-1]))
    return [numpy_helper.to_array(onnx.load_tensor(str(path))) for path in paths]


def run_data_set(engine, folder):
    names = [declared.name for declared in engine.inputs]
    return engine.run(dict(zip(names, read_tensors(folder, "input"), strict=True)))


def recorded_tolerances(folder):
    """Those of a model in ONNX's test layout."""
    settings = folder / "data.json"
    stated = json.loads(settings.read_text()) if settings.exists() else {}
    return {"rtol": stated.get("rtol", 1e-3), "atol": stated.get("atol", 1e-7)}


# Every operator case runs in each of these forms, which take different ways through the importer:
#   fixed: every size is in the model;  open: each size of an input is a symbol of its own;
#   fed: the constants arrive as inputs;  folded: the inputs are constants too.
FORMS = ("fixed", "open", "fed", "folded")


@dataclass
class Case:
    """One node. An input is an array, a Constant, or None to leave it out."""

    op_type: str
    inputs: tuple
    attributes: dict = field(default_factory=dict)
    opset: int = 21
    outputs: int = 1
    forms: tuple = FORMS

    def model_and_feed(self, form):
        names = ["" if given is None else f"x{i}" for i, given in enumerate(self.inputs)]
        declared, initializers, feed = [], [], {}
        for name, given in zip(names, self.inputs, strict=True):
            if given is None:
                continue
            is_constant = isinstance(given, Constant)
            value = given.value if is_constant else np.asarray(given)
            if form == "folded" or (is_constant and form != "fed"):
                initializers.append(numpy_helper.from_array(value, name))
            else:
                declared.append(declare(name, value, [None] * value.ndim if form == "open" else None))
                feed[name] = value
        domain, _, op_type = self.op_type.rpartition(".")
        outputs = [f"y{i}" for i in range(self.outputs)]
        node = helper.make_node(op_type, names, outputs, domain=domain, **self.attributes)
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph([node], "case", declared, results, initializers)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed

    def check(self, form, device):
        expected = run_onnxruntime(*self.model_and_feed("fixed"))
        model, feed = self.model_and_feed(form)
        half = expected[0].dtype == np.float16
        tolerances = {"rtol": 4e-3, "atol": 4e-3} if half else {}
        assert_outputs(build(model, device).run(feed), expected, **tolerances)


def case(op_type, *inputs, opset=21, outputs=1, forms=FORMS, **attributes):
    return Case(op_type, inputs, attributes, opset, outputs, forms)


def in_every_form(cases):
    """Parametrises a test by `case` and `form`."""
    parameters = [
        pytest.param(case, form, id=f"{number}-{case.op_type}-{form}")
        for number, case in enumerate(cases)
        for form in case.forms
    ]
    return pytest.mark.parametrize(("case", "form"), parameters)
