"""A model's state as two flat vectors, and the layout that gives their parts names."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fl.allocation import stacked

STAGES = ("stem", "layer1", "layer2", "layer3", "layer4", "head")


class Weights(NamedTuple):
    params: Tensor
    """The trainable parameters, `[parameters]`."""
    buffers: Tensor
    """The float buffers (BatchNorm statistics), `[buffers]`. Integer buffers are never exchanged."""

    def to(self, device: torch.device | str) -> "Weights":
        return Weights(self.params.to(device), self.buffers.to(device))

    def clone(self) -> "Weights":
        return Weights(self.params.clone(), self.buffers.clone())

    def is_finite(self) -> bool:
        return is_finite(self.params) and is_finite(self.buffers)

    def hash(self) -> str:
        digest = hashlib.sha256()
        for vector in self:
            digest.update(vector.contiguous().numpy(force=True).data)
        return digest.hexdigest()[:16]

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled as arrays, which pass into Ray's object store with one copy, where tensors take several."""
        if all(_is_host_vector(vector) for vector in self):
            return _from_arrays, (self.params.numpy(), self.buffers.numpy())
        return Weights, (self.params, self.buffers)


def _is_host_vector(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dim() == 1 and tensor.dtype == torch.float32 and not tensor.requires_grad


def _from_arrays(params: np.ndarray, buffers: np.ndarray) -> Weights:
    """With memory of their own, since that of the object store is shared and read-only."""
    return Weights(stacked([params], len(params))[0], stacked([buffers], len(buffers))[0])


def is_finite(values: Tensor) -> bool:
    """Its extremes are finite exactly when all of it is, and they cost no temporary copy."""
    if not values.numel():
        return True
    least, most = values.detach().aminmax()
    return math.isfinite(least) and math.isfinite(most)


@dataclass(frozen=True)
class Packing:
    """Where named tensors lie in a flat vector.

    Convolution kernels lie channels-last, so that training works on the vector in place.
    """

    shapes: Mapping[str, tuple[int, ...]]

    @cached_property
    def slices(self) -> dict[str, slice]:
        ends = list(accumulate(map(math.prod, self.shapes.values()), initial=0))
        return {name: slice(ends[i], ends[i + 1]) for i, name in enumerate(self.shapes)}

    @cached_property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def view(self, flat: Tensor, name: str) -> Tensor:
        """One tensor of `[..., size]` in its own shape, sharing memory."""
        part, shape, lead = flat[..., self.slices[name]], self.shapes[name], flat.shape[:-1]
        if len(shape) == 4:
            return part.view((*lead, shape[0], *shape[2:], shape[1])).movedim(-1, -3)
        return part.view((*lead, *shape))

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        return {name: self.view(flat, name) for name in self.shapes}

    def rows(self, flat: Tensor, name: str) -> Tensor:
        """One tensor of `[..., size]` as `[..., its first dimension, the rest]`, sharing memory."""
        return flat[..., self.slices[name]].unflatten(-1, (math.prod(self.shapes[name][:1]), -1))

    def flatten(self, tensors: Mapping[str, Tensor], out: Tensor | None = None) -> Tensor:
        flat = torch.empty(self.size) if out is None else out
        for name, view in self.views(flat).items():
            view.copy_(torch.as_tensor(tensors[name]).detach())
        return flat


@dataclass(frozen=True)
class Layout:
    params: Packing
    buffers: Packing
    stages: Mapping[str, str]
    """Each parameter's stage, one of `STAGES`."""

    def __post_init__(self) -> None:
        for name, stage in self.stages.items():
            if stage not in STAGES:
                raise ValueError(f"{name} is in stage {stage!r}; the stages are {', '.join(STAGES)}")

    @classmethod
    def of(cls, network: nn.Module, stages: Mapping[str, str]) -> "Layout":
        params = trained_shapes(network)
        stored = network.state_dict()
        buffers = {}
        for name, buffer in network.named_buffers():
            # One that is not finite is a constant, such as attention's mask, and would make every update unusable.
            if name in stored and buffer.is_floating_point() and buffer.isfinite().all():
                buffers[name] = tuple(buffer.shape)
        return cls(Packing(params), Packing(buffers), {name: stages[name] for name in params})

    def names(self, stage: str) -> list[str]:
        return [name for name in self.params.shapes if self.stages[name] == stage]

    def matrices(self, stage: str | None = None) -> list[str]:
        """The parameters of two or more dimensions: the weights of convolutions and linear layers."""
        names = self.names(stage) if stage else self.params.shapes
        return [name for name in names if len(self.params.shapes[name]) >= 2]

    @property
    def head(self) -> str:
        """The head's weight matrix, which has a row for each class."""
        self.require_head()
        return self.matrices("head")[-1]

    def require_head(self) -> None:
        if not self.matrices("head"):
            raise ValueError(
                "the model has no weight matrix in its 'head' stage: "
                "train one with a row for each class, or name the head in the model's `stage`"
            )

    def flatten(self, tensors: Mapping[str, Tensor]) -> Weights:
        """Raises `ValueError` if a tensor is missing or has another shape."""
        check_shapes(tensors, {**self.params.shapes, **self.buffers.shapes})
        return Weights(self.params.flatten(tensors), self.buffers.flatten(tensors))

    def unflatten(self, weights: Weights) -> dict[str, Tensor]:
        return self.params.views(weights.params) | self.buffers.views(weights.buffers)


def check_shapes(tensors: Mapping[str, Tensor], shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Raises `ValueError` if a tensor is missing or has another shape."""
    for name, shape in shapes.items():
        if name not in tensors:
            raise ValueError(f"it has no {name}")
        if tuple(tensors[name].shape) != shape:
            raise ValueError(f"its {name} has shape {tuple(tensors[name].shape)}, not {shape}")


def trained_shapes(network: nn.Module) -> dict[str, tuple[int, ...]]:
    return {name: tuple(parameter.shape) for name, parameter in network.named_parameters() if parameter.requires_grad}
