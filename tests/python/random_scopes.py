"""Seeded random ONNX models whose nodes are marked for random super kernels."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

# Each makes y from the earlier values a and b, which like y are matrices of one shape.
OPERATIONS = [
    [("MatMul", "a square", "y", {})],
    [("MatMul", "a square", "t", {}), ("Add", "t b", "u", {}), ("Tanh", "u", "y", {})],
    [("Mul", "a b", "t", {}), ("Tanh", "t", "y", {})],
    [("Softmax", "a", "t", {}), ("Add", "t b", "y", {})],
    [("LayerNormalization", "a gain", "y", {})],
    [("ReduceMean", "a zero", "t", {}), ("Sub", "b t", "y", {})],
    [("Concat", "a b", "t", {"axis": 1}), ("MatMul", "t tall", "y", {})],
    [
        ("Transpose", "b", "t", {}),
        ("MatMul", "a t", "u", {}),
        ("Softmax", "u", "v", {}),
        ("MatMul", "v b", "y", {}),
    ],
    [("CumSum", "a one", "t", {}), ("Sigmoid", "t", "y", {})],
    [("TopK", "a width", "y i", {})],
    [("Gather", "b rows", "t", {}), ("ScatterND", "a targets t", "y", {})],
]
FORMS = ["auto", "chain", "persistent"]


def marked_model(seed):
    """Gives the model and its inputs."""
    random = np.random.default_rng(seed)
    rows, width = int(random.integers(3, 70)), int(random.choice([24, 37, 64, 136]))
    weights = {
        "square": (random.standard_normal((width, width)) / width**0.5).astype(np.float32),
        "tall": (random.standard_normal((2 * width, width)) / width**0.5).astype(np.float32),
        "gain": random.uniform(0.5, 1.5, width).astype(np.float32),
        "zero": np.array([0]),
        "one": np.array(1),
        "width": np.array([width]),
        "rows": np.array([1, 0]),
        "targets": np.array([[0], [2]]),
    }
    options = {name: f"form={random.choice(FORMS)}:early-start={random.integers(2)}" for name in "pqr"}
    values, nodes, scope = ["x"], [], "p"
    for number in range(random.integers(5, 11)):
        names = {"a": values[-1 - random.integers(min(2, len(values)))], "b": random.choice(values)}
        for operator, inputs, outputs, attributes in OPERATIONS[random.integers(len(OPERATIONS))]:
            names |= {name: f"{name}{number}" for name in outputs.split()}
            reads, writes = ([str(names.get(n, n)) for n in text.split()] for text in (inputs, outputs))
            nodes.append(helper.make_node(operator, reads, writes, writes[0], **attributes))
            if random.random() < 0.25:
                scope = random.choice(["p", "q", "r", ""])
            if scope:
                nodes[-1].metadata_props.add(key="ferrule.super_kernel", value=scope)
                nodes[-1].metadata_props.add(key="ferrule.super_kernel_options", value=options[scope])
        values.append(names["y"])

    read = {name for node in nodes for name in node.input}
    matrices = [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [rows, width])
        for name in values
        if name == "x" or name not in read
    ]
    constants = [numpy_helper.from_array(array, name) for name, array in weights.items() if name in read]
    graph = helper.make_graph(nodes, "random", matrices[:1], matrices[1:], constants)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 19)])
    return model, {"x": random.standard_normal((rows, width), np.float32)}
