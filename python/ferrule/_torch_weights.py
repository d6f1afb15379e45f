"""Noticing that the weights which an engine has copied have changed, without reading them."""

import functools
import gc
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

# Weak references to every `Weights`. Unlike a WeakSet, it can be copied while another thread adds to it.
_watched: set["weakref.ref[Weights]"] = set()


def _states(tensors: Sequence[Any]) -> list[tuple[int, int]]:
    return [(each.data_ptr(), 0 if each.is_inference() else each._version) for each in tensors]


def _batch_counters(weights: Sequence[Any]) -> dict[int, Any]:
    """By the position of a batch norm's statistic, that norm's `num_batches_tracked`.

    Training counts no change of the statistics, but does of the counter, which no graph for inference takes.
    A tensor does not know its module, so the collector is asked who holds it.
    """
    positions = {
        id(each): position
        for position, each in enumerate(weights)
        if each.dim() == 1 and not isinstance(each, torch.nn.Parameter)
    }
    holders = gc.get_referrers(*(weights[position] for position in positions.values())) if positions else []
    return {
        positions[id(holder.get(name))]: holder["num_batches_tracked"]
        for holder in holders
        if isinstance(holder, dict) and isinstance(holder.get("num_batches_tracked"), torch.Tensor)
        for name in ("running_mean", "running_var")
        if id(holder.get(name)) in positions
    }


def _note_step(optimizer: Any, *_: Any) -> None:
    """Fused optimisers count no change, nor do those that write through `.data`."""
    stepped = {
        id(each) for group in optimizer.param_groups for each in group["params"] if each.grad is not None
    }
    for reference in _watched.copy():
        if (weights := reference()) is not None:
            weights.lose(*(position for position, each in enumerate(weights.ids) if each in stepped))


@functools.cache
def _watch_optimizers() -> None:
    register_optimizer_step_post_hook(torch.compiler.disable(_note_step))


def _note_death(owner: "weakref.ref[Weights]", position: int, _: Any) -> None:
    if (weights := owner()) is not None:
        weights.lose(position)


class Weights:
    """A graph's weights as they were at one time, and what was built from them. It keeps none alive."""

    def __init__(self, weights: Sequence[Any]) -> None:
        self.ids = tuple(map(id, weights))
        self.parameter_ids = [id(each) for each in weights if isinstance(each, torch.nn.Parameter)]
        # By the values of the graph's numbers.
        self.programs: dict[tuple[Any, ...], list[Any]] = {}
        self.calls = 0
        self.lost: set[int] = set()
        self._states = _states(weights)
        self._counters = _batch_counters(weights)
        self._distinct_counters = list({id(each): each for each in self._counters.values()}.values())
        self._counter_states = _states(self._distinct_counters)
        owner = weakref.ref(self, _watched.discard)
        self._references = [
            weakref.ref(each, functools.partial(_note_death, owner, position))
            for position, each in enumerate(weights)
        ]
        _watched.add(owner)
        _watch_optimizers()

    def lose(self, *positions: int) -> None:
        """These have changed or died. Another tensor may get the id of a dead one."""
        if positions:
            self.lost.update(positions)
            self.programs = {}

    def are_unchanged(self, weights: Sequence[Any]) -> bool:
        """`weights` have the same ids."""
        return not self.lost and _states(weights) == self._states and not self._has_trained()

    def _has_trained(self) -> bool:
        return _states(self._distinct_counters) != self._counter_states

    def differences(self, weights: Sequence[Any]) -> set[int]:
        """The positions at which these are other tensors, or have changed."""
        old = zip(self.ids, self._states, strict=True)
        new = zip(map(id, weights), _states(weights), strict=True)
        positions = {position for position, (a, b) in enumerate(zip(old, new, strict=True)) if a != b}
        return positions | self.lost | set(self._counters if self._has_trained() else ())
