"""Ferrule for PyTorch modules, for inference. It needs the extra `ferrule[torch]`.

    fast = ferrule.torch.compile(model.eval(), (images,), precision="fp16")
    fast = torch.compile(model.eval(), backend="ferrule", options={"precision": "fp16"})

Importing this registers that backend, where the package is not installed with its entry point.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ferrule._core import Error
from ferrule._engine import Engine
from ferrule._torch_backend import backend, check_options
from ferrule._torch_program import Program

__all__ = ["CompiledModule", "compile"]


class CompiledModule(torch.nn.Module):
    """Takes and gives what its module does, with a copy of its weights. Made by `compile`."""

    def __init__(self, program: Program, keywords: Sequence[str]) -> None:
        super().__init__()
        self._program = program
        self._keywords = list(keywords)

    @property
    def engine(self) -> Engine:
        """The engine, to save or to profile. Its inputs are the tensors among the arguments, in order."""
        return self._program.engine

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs.keys() != set(self._keywords):
            raise Error(f"the module was compiled with the keywords {self._keywords}, not {list(kwargs)}")
        arguments = (args, {keyword: kwargs[keyword] for keyword in self._keywords})
        leaves, tree = pytree.tree_flatten(arguments)
        wanted = self._program.argument_tree
        if tree != wanted:
            try:
                # This takes a dict's keys in any order.
                leaves = wanted.flatten_up_to(arguments)
            except ValueError as error:
                raise Error(f"the arguments are not nested as the examples were: {error}") from error
        if (objection := self._program.objection(leaves)) is not None:
            raise Error(f"the module was not compiled for this call: {objection}")
        return pytree.tree_unflatten(self._program.run(leaves), self._program.result_tree)


def compile(
    module: torch.nn.Module,
    example_inputs: torch.Tensor | Sequence[Any] = (),
    *,
    example_kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    **options: Any,
) -> CompiledModule:
    """Compiles all of a module into one engine, on the device of its tensors.

    Args:
        example_inputs: A tensor, or the positional arguments. They may nest in tuples, lists and dicts.
            Whatever is no tensor is fixed at its value.
        example_kwargs: The keyword arguments.
        dynamic_shapes: The sizes that may vary, as `torch.export.export` takes them.
        options: Those of `ferrule.build`, such as `precision`.
    """
    if not isinstance(module, torch.nn.Module):
        raise Error(f"compile takes a torch.nn.Module, not {type(module).__name__}")
    if isinstance(example_inputs, torch.Tensor):
        example_inputs = (example_inputs,)
    if not isinstance(example_inputs, tuple | list):
        raise Error(
            f"example_inputs must be a tensor or a tuple of arguments, not {type(example_inputs).__name__}"
        )
    check_options(options)
    keywords = example_kwargs or {}
    return CompiledModule(Program(module, example_inputs, keywords, dynamic_shapes, options), list(keywords))


if "ferrule" not in torch.compiler.list_backends():
    torch._dynamo.register_backend(backend, name="ferrule")
