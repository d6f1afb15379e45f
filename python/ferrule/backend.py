"""Ferrule as an ONNX backend, for `onnx.backend.test.BackendTest`. It builds in strict fp32.

Devices are ONNX's ("CPU", "CUDA", "CUDA:1"). Other keyword arguments go to `ferrule.build`.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import BackendRep, namedtupledict

import ferrule

__all__ = ["PreparedModel", "prepare", "run_model", "run_node", "supports_device"]

# ONNX's runner hands its own settings to `prepare`.
_RUNNER_SETTINGS = ("rtol", "atol")


class PreparedModel(BackendRep):
    def __init__(self, engine: ferrule.Engine) -> None:
        self.engine = engine

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict, a list in the model's order, or one array. Outputs go by position and by name."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [declared.name for declared in self.engine.inputs]
            if len(values) != len(names):
                raise ferrule.Error(f"the model takes the inputs {names}, but got {len(values)} arrays")
            inputs = dict(zip(names, values, strict=True))
        outputs = self.engine.run(inputs)
        results: Any = namedtupledict("Outputs", self.engine.output_names)
        return results(*(outputs[name] for name in self.engine.output_names))


def prepare(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
    options = {key: value for key, value in kwargs.items() if key not in _RUNNER_SETTINGS}
    options.setdefault("precision", "fp32")
    return PreparedModel(ferrule.build(model.SerializeToString(), device=device.lower(), **options))


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
    return prepare(model, device, **kwargs).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any],
    device: str = "CPU",
    outputs_info: object = None,
    opset_version: int | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Runs one node on an array for each input that it does not omit. `outputs_info` is not needed."""
    arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in arrays.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opsets = {node.domain: 1} | {"": opset_version or onnx.defs.onnx_opset_version()}
    model = helper.make_model(
        helper.make_graph([node], "node", declared, outputs),
        opset_imports=[helper.make_opsetid(domain, version) for domain, version in opsets.items()],
    )
    return run_model(model, arrays, device, **kwargs)


@functools.cache
def supports_device(device: str) -> bool:
    """Whether this machine can build and run a model there."""
    try:
        run_node(helper.make_node("Relu", ["x"], ["y"]), [np.ones(1, np.float32)], device, effort=0)
    except ferrule.Error:
        return False
    return True
