"""Learning about a network by watching one forward pass."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


@dataclass
class Trace:
    """Sizes are counts of numbers, for one input."""

    parameters: list[str] = field(default_factory=list)
    """The parameters' names, in the order in which their layers first run."""
    activations: int = 0
    """The outputs of all layers together, which training keeps for the backward pass."""
    widest: int = 0
    """The largest output of one layer, or the input if that is larger."""
    fewest_normalised: int | None = None
    """The fewest values that a channel of a BatchNorm layer gets; None without such a layer."""
    output_shape: tuple[int, ...] = ()


def trace(module: nn.Module, batches: Sequence[Tensor]) -> Trace:
    """With the first of the batches that the module takes. It is left with hooks, and with other statistics."""
    watcher = _Watcher(module)
    for batch in batches[:-1]:
        try:
            return watcher.watch(batch)
        except RuntimeError:
            continue
    return watcher.watch(batches[-1])


class _Watcher:
    def __init__(self, module: nn.Module) -> None:
        self._module = module.train()
        self._found = Trace()
        self._batch_size = 1
        self._turns: dict[nn.Module, int] = {}
        for layer in module.modules():
            if not isinstance(layer, torch.jit.ScriptModule):  # those take no hooks
                layer.register_forward_pre_hook(self._before)
                layer.register_forward_hook(self._after)

    def watch(self, batch: Tensor) -> Trace:
        self._found = Trace(widest=batch[0].numel())
        self._batch_size = len(batch)
        self._turns = {}
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            output = self._module(batch)
        if not isinstance(output, Tensor):
            raise TypeError(f"its forward must return a tensor of logits, not a {type(output).__name__}")
        self._found.output_shape = tuple(output.shape[1:])
        self._found.parameters = self._parameters_by_turn()
        return self._found

    def _before(self, layer: nn.Module, inputs: tuple[Any, ...]) -> None:
        self._turns.setdefault(layer, len(self._turns))
        if isinstance(layer, _BatchNorm) and inputs:
            values = inputs[0][0, 0].numel()
            self._found.fewest_normalised = min(values, self._found.fewest_normalised or values)

    def _after(self, layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        if isinstance(output, Tensor) and not any(True for _ in layer.children()):
            size = output.numel() // self._batch_size
            self._found.activations += size
            self._found.widest = max(self._found.widest, size)

    def _parameters_by_turn(self) -> list[str]:
        """A layer that is never called, as within attention, keeps its place after the one that is defined before."""
        turns: dict[str, int] = {}
        turn = 0
        for name, _ in self._module.named_parameters():
            owner = self._module.get_submodule(name.rpartition(".")[0])
            turn = self._turns.get(owner, turn)
            turns[name] = turn
        return sorted(turns, key=turns.__getitem__)
