"""Broken model files of the kinds that users meet. Each is refused at once, with its cause."""

import hashlib
import io
import pickle
import re
import resource
import zipfile

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx import helper as oh

WEIGHT = np.random.default_rng(7).standard_normal((24, 40)).astype(np.float32)


def serialise(nodes, x_shape, y_shape, initializers=(), domains=()):
    x = oh.make_tensor_value_info("x", TensorProto.FLOAT, x_shape)
    y = oh.make_tensor_value_info("y", TensorProto.FLOAT, y_shape)
    opsets = [oh.make_opsetid("", 17), *(oh.make_opsetid(d, 1) for d in domains)]
    graph = oh.make_graph(nodes, "net", [x], [y], initializers)
    return oh.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def weight_tensor():
    return numpy_helper.from_array(WEIGHT, "proj_weight")


def external_tensor(location):
    tensor = weight_tensor()
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    return tensor


def linear(weight, columns=24):
    node = oh.make_node("MatMul", ["x", "proj_weight"], ["y"], "output_projection")
    return serialise([node], [2, columns], [2, 40], [weight])


def empty_file(folder):
    """A file of no bytes."""
    return b"", r"\bempty\b|\b(0|zero)[ -](bytes?|length)"


def truncated_download(folder):
    """A valid model cut off in the middle of its weights."""
    whole = linear(weight_tensor())
    pattern = r"cut short"
    return whole[: len(whole) * 3 // 5], pattern


def lfs_pointer(folder):
    """The Git LFS pointer that a clone without LFS leaves in place of the model."""
    whole = linear(weight_tensor())
    digest = hashlib.sha256(whole).hexdigest()
    return (
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize {len(whole)}\n".encode(),
        r"\blfs\b",
    )


def html_page(folder):
    """An HTML error page saved under the model's name."""
    page = "\n<!DOCTYPE html>\n<html><head><title>404</title></head><body>No such file</body></html>\n"
    return page.encode(), r"\bhtml\b|web ?page"


def pytorch_zip(folder):
    """A zip with the layout of a PyTorch checkpoint (its pickle is a plain dict), renamed to .onnx."""
    members = {
        "data.pkl": pickle.dumps({"epoch": 3}, protocol=2),
        "byteorder": b"little",
        "data/0": WEIGHT.tobytes(),
        "version": b"3\n",
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(f"archive/{name}"), content)
    return buffer.getvalue(), r"torch|\bzip\b"


def missing_external_data(folder):
    """The model was copied without its weights file; the message must name that file."""
    absent = r"missing"
    return linear(external_tensor("net_weights.bin")), all_of(r"net_weights\.bin", absent)


def external_data_outside_folder(folder):
    """The weights path starts with ../ and the file there is valid, so only a path check refuses it."""
    (folder.parent / "shared_weights.bin").write_bytes(WEIGHT.tobytes())
    reason = r"outside|escap|leaves|travers|(inside|within|under) the model|parent (dir|folder)"
    return linear(external_tensor("../shared_weights.bin")), all_of(r"shared_weights\.bin", reason)


def cycle(folder):
    """Two nodes that each need the other's output."""
    nodes = [
        oh.make_node("Add", ["x", "state"], ["sum"], "accumulate"),
        oh.make_node("Tanh", ["sum"], ["state"], "squash"),
        oh.make_node("Relu", ["state"], ["y"], "rectify"),
    ]
    return serialise(nodes, [2, 4], [2, 4]), r"cycl(e|ic)|circular"


def short_initializer(folder):
    """A 24x40 float initializer that holds 400 bytes instead of 3840; the message must name it."""
    tensor = weight_tensor()
    tensor.raw_data = tensor.raw_data[:400]
    return linear(tensor), all_of("proj_weight", r"\b(3,?840|960|400)\b|short|too (small|few)|size|length")


def huge_constant(folder):
    """ConstantOfShape of 2^40 floats (4 TiB) that the output depends on."""
    shape = numpy_helper.from_array(np.array([2**20, 2**20], np.int64), "extent")
    one = oh.make_tensor("one", TensorProto.FLOAT, [1], [1.0])
    nodes = [
        oh.make_node("ConstantOfShape", ["extent"], ["ones"], "fill", value=one),
        oh.make_node("Add", ["x", "ones"], ["y"], "offset"),
    ]
    pattern = (
        r"too (large|big|many)|exceed|(out of|not enough|insufficient) (\w+ )?memory"
        r"|(cannot|could not|failed to) allocate|1099511627776|4398046511104|\b4(\.\d+)? ?Ti?B"
    )
    return serialise(nodes, [1], [2**20, 2**20], [shape]), pattern


def unknown_operators(folder):
    """Three different custom operators from two domains; one run must name all three."""
    nodes = [
        oh.make_node("VoxelPool", ["x"], ["a"], "n0", domain="com.example.vision"),
        oh.make_node("Relu", ["a"], ["b"], "n1"),
        oh.make_node("DeformSample", ["b"], ["c"], "n2", domain="com.example.vision"),
        oh.make_node("SparseMixer", ["c"], ["y"], "n3", domain="org.example.text"),
    ]
    content = serialise(nodes, [2, 4], [2, 4], domains=["com.example.vision", "org.example.text"])
    return content, all_of("VoxelPool", "DeformSample", "SparseMixer")


def matmul_mismatch(folder):
    """MatMul of [2,37] by [24,40]; the message must name the node or operator and both inner sizes."""
    return linear(weight_tensor(), columns=37), all_of(
        "MatMul|output_projection", r"\D37(\D|$)", r"\D24(\D|$)"
    )


def external_data_linked_outside(folder):
    """The weights file is a link to a file elsewhere."""
    (folder.parent / "elsewhere.bin").write_bytes(WEIGHT.tobytes())
    (folder / "net_weights.bin").symlink_to(folder.parent / "elsewhere.bin")
    return linear(external_tensor("net_weights.bin")), all_of(r"net_weights\.bin", "outside")


def short_external_data(folder):
    """The weights file was cut off."""
    (folder / "net_weights.bin").write_bytes(WEIGHT.tobytes()[:1000])
    return linear(external_tensor("net_weights.bin")), all_of(
        r"net_weights\.bin", "proj_weight", "1000", "3840"
    )


def all_of(*patterns):
    """A pattern that matches text containing all of `patterns`, in any order and on any lines."""
    return "".join(rf"(?=[\s\S]*({pattern}))" for pattern in patterns)


BROKEN = [
    empty_file,
    truncated_download,
    lfs_pointer,
    html_page,
    pytorch_zip,
    missing_external_data,
    external_data_outside_folder,
    external_data_linked_outside,
    short_external_data,
    cycle,
    short_initializer,
    huge_constant,
    unknown_operators,
    matmul_mismatch,
]


def limit_resources():
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    # Processor time, unlike wall time, does not depend on what else the machine runs.
    resource.setrlimit(resource.RLIMIT_CPU, (2, 2))


@pytest.mark.parametrize("make", BROKEN)
def test_is_refused_with_its_cause(make, cli, tmp_path):
    folder = tmp_path / "net"
    folder.mkdir()
    content, pattern = make(folder)
    (folder / "model.onnx").write_bytes(content)
    arguments = ("build", "model.onnx", "-o", "model.engine", "--device", "cpu")
    result = cli(*arguments, status=1, cwd=folder, preexec_fn=limit_resources)
    # The folder is named after the case, which must not be what matches.
    message = result.stderr.replace(str(folder), "")
    assert "model.onnx" in message
    assert re.search(pattern, message, re.IGNORECASE), message
    assert not (folder / "model.engine").exists()
