"""Finding out, before a capture, whether some work can be replayed.

CUDA refuses a capture that waits for the device, and recovers badly from that. What Python or the host decides it does
not see at all: the graph would repeat the first decision for ever.
"""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fl.training.signatures import Constant

aten = torch.ops.aten
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_COPIES = (aten.copy_, aten._to_copy, aten._foreach_copy_)
_DROPOUT_OF_CUDNN_RNN = 11
"""The place of that argument."""
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)


def python_state(module: nn.Module) -> list[Any]:
    """What may steer a module beside its tensors and its mode: its layers, their plain attributes and their hooks."""
    state: list[Any] = []
    for layer in module.modules():
        state.append(type(layer))
        for name, value in vars(layer).items():
            if isinstance(value, Constant) and name != "training":
                state.append((name, repr(value)))
            elif isinstance(value, dict | list):
                state.append((name, len(value)))
            elif callable(value):
                state.append((name, id(value)))
    return state


def obstacle(work: Callable[[], object], module: nn.Module, device: torch.device) -> str | None:
    """Does the work once, and says why it cannot be replayed, if so. Python's and NumPy's draws are undone."""
    if any(isinstance(value, _GENERATORS) for layer in module.modules() for value in vars(layer).values()):
        return "the network has a random generator of its own"
    state_before = python_state(module)
    python_position, numpy_position = random.getstate(), np.random.get_state()
    with _Watcher(device) as watcher:
        work()
    has_drawn = random.getstate() != python_position or not all(
        map(np.array_equal, np.random.get_state(), numpy_position)
    )
    random.setstate(python_position)
    np.random.set_state(numpy_position)
    if has_drawn:
        return "it draws from Python's or NumPy's generator"
    if python_state(module) != state_before:
        return "the network changes its own attributes"
    return watcher.obstacle


class _Watcher(TorchDispatchMode):
    """Sees each of torch's operations, those of the backward pass too."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device_type = device.type
        self.obstacle: str | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, which takes seconds

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **kwargs or {})
        if self.obstacle is None:
            fault = self._fault(operation, args, _tensors((args, kwargs)), _tensors(result))
            if fault:
                self.obstacle = f"{operation} {fault}"
        return result

    def _fault(self, operation: Any, args: Any, inputs: list[Tensor], outputs: list[Tensor]) -> str | None:
        on_host = [tensor for tensor in inputs + outputs if tensor.device.type != self._device_type]
        if len(on_host) == len(inputs + outputs):
            is_random = torch.Tag.nondeterministic_seeded in operation.tags
            return "draws or keeps state on the host" if is_random or operation._schema.is_mutable else None
        # A single number on the host is passed to a kernel as a Python number is.
        uses_host_array = any(tensor.dim() and tensor.numel() for tensor in on_host)
        is_copy = operation.overloadpacket in _COPIES and on_host
        if uses_host_array or is_copy or operation.overloadpacket is aten.lift_fresh:
            return "copies between the host and the device"
        if _reads_back(operation, args):
            return "waits for a value from the device"
        if operation.overloadpacket is aten._cudnn_rnn and args[_DROPOUT_OF_CUDNN_RNN]:
            return "has dropout, whose state all streams share"
        return None


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _reads_back(operation: Any, args: Any) -> bool:
    if operation.overloadpacket in _INDEXING:  # only a mask has to be counted
        return any(index.dtype in (torch.bool, torch.uint8) for index in _tensors(args[1]))
    return torch.Tag.data_dependent_output in operation.tags or torch.Tag.dynamic_output_shape in operation.tags
