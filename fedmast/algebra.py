"""The tensor algebra under the features. All of it is in float64, on any device, and can be differentiated."""

import numpy as np
import torch
from torch import Tensor

from fedmast.threads import numpy_has_threads
from fl.weights import STAGES, Layout

_LEAST_FOR_THREADS = 1 << 27
"""Multiplications in one product, from which on it is worth waking NumPy's threads."""


def is_plain(tensor: Tensor) -> bool:
    """Whether it is on the host and needs no gradient, so that NumPy may work on it."""
    return tensor.is_cpu and not tensor.requires_grad


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`. In float64, NumPy's is the faster, but its threads can cost more than they save."""
    is_long = a.numel() * b.shape[-1] >= _LEAST_FOR_THREADS
    if is_plain(a) and is_plain(b) and (is_long or not numpy_has_threads()):
        return torch.from_numpy(np.asarray(a.numpy() @ b.numpy()))
    return a @ b


def dots(rows: Tensor, others: Tensor) -> Tensor:
    """Dot products along the last dimension."""
    return matmul(rows[..., None, :], others[..., None])[..., 0, 0]


def length(rows: Tensor) -> Tensor:
    """L2 norms along the last dimension."""
    return dots(rows, rows).sqrt()


def stage_of(flat: Tensor, layout: Layout, stage: str) -> Tensor:
    """That stage's part of `[..., parameters]`. A stage without parameters reads as one zero."""
    parts = [layout.params.slices[name] for name in layout.names(stage)]
    if not parts:
        return flat.new_zeros(*flat.shape[:-1], 1)
    span = slice(parts[0].start, parts[-1].stop)
    is_contiguous = sum(part.stop - part.start for part in parts) == span.stop - span.start
    if is_contiguous:
        return flat[..., span]
    return torch.cat([flat[..., part] for part in parts], dim=-1)


def stages_of(flat: Tensor, layout: Layout) -> dict[str, Tensor]:
    """Each stage's part, from the stem to the head."""
    return {stage: stage_of(flat, layout, stage) for stage in STAGES}


def signature_of(stages: dict[str, Tensor]) -> Tensor:
    """The norms of `stages_of`, `[..., STAGES]`."""
    return torch.stack([length(stages[stage]) for stage in STAGES], dim=-1)
