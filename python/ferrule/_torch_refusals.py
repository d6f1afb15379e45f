"""What a traced module may do and an engine cannot. The ONNX exporter would pass over it without a word."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ferrule._core import Error


class Refusal(Error):
    """The module is the cause, and not an option or the machine. The backend leaves it to PyTorch."""


class NothingToCompute(Refusal):
    """An engine would have no outputs."""


def operator_calls(module: Any) -> Iterator[Any]:
    """The nodes that call an operator of PyTorch's, in branches and loops too."""
    for part in module.modules():
        if isinstance(part, torch.fx.GraphModule):
            yield from (node for node in part.graph.nodes if isinstance(node.target, torch._ops.OpOverload))


def arguments_of(node: Any) -> dict[str, Any]:
    """By name, with the defaults."""
    parameters = node.target._schema.arguments
    defaults = {each.name: each.default_value for each in parameters}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def _is_used(node: Any) -> bool:
    seen, waiting = {node}, [node]
    while waiting:
        node = waiting.pop()
        if node.op == "output" or getattr(getattr(node.target, "_schema", None), "is_mutable", False):
            return True
        waiting += node.users.keys() - seen
        seen.update(node.users)
    return False


def _draws(node: Any) -> bool:
    if torch.Tag.nondeterministic_seeded not in node.target.tags:
        return False
    arguments = arguments_of(node)
    is_off = any(arguments.get(name) is False for name in ("train", "training"))
    return not is_off and not any(arguments.get(name) == 0 for name in ("p", "dropout", "dropout_p"))


def refuse_random_numbers(traced: Any) -> None:
    for node in operator_calls(traced.graph_module):
        if _draws(node) and _is_used(node):
            advice = ": call eval()" if {"train", "training", "dropout_p"} & arguments_of(node).keys() else ""
            raise Refusal(f"{node.target} draws random numbers, which an engine would repeat{advice}")


def refuse_running_statistics(traced: Any) -> None:
    """These operators do not declare that they write."""
    for node in operator_calls(traced.graph_module):
        arguments = arguments_of(node)
        is_training = arguments.get("training") or arguments.get("use_input_stats")
        if is_training and arguments.get("running_mean") is not None:
            raise Refusal(
                f"{node.target} updates running statistics, but an engine has no state: call eval()"
            )


def refuse_complex_ends(traced: Any) -> None:
    """The exporter would make each number a pair."""
    ends = [*traced.graph.find_nodes(op="placeholder"), *traced.graph.output_node().all_input_nodes]
    user_inputs = traced.graph_signature.user_inputs
    for node in ends:
        is_weight = node.op == "placeholder" and node.name not in user_inputs
        fakes = [] if is_weight else pytree.tree_leaves(node.meta.get("val"))
        if any(isinstance(fake, torch.Tensor) and fake.is_complex() for fake in fakes):
            raise Refusal(f"{node.name!r} is complex, but an engine takes and gives real tensors only")


def reads_memory(traced: Any) -> bool:
    """Whether a result depends on where the elements of a tensor lie."""
    return any("as_strided" in node.target.name() for node in operator_calls(traced.graph_module))
