"""The costly part of the features, which depends on one update alone: norms, moments and singular values."""

import torch
from torch import Tensor

from fedmast.algebra import dots, is_plain, length, matmul, signature_of, stages_of
from fedmast.threads import one_thread
from fl.allocation import copy_of, empty
from fl.weights import Layout

BACKBONE = ("layer1", "layer2", "layer3", "layer4")
SPECTRAL_STAGES = ("layer2", "layer3", "layer4", "head")


def summarise(update: Tensor, layout: Layout) -> dict[str, Tensor]:
    """Of one finite update, `[parameters]`, on any device: its `signature`, and all of `shape_of`."""
    with one_thread():
        wide = copy_of(update, torch.float64) if update.is_cpu else update.double()
        stages = stages_of(wide[None], layout)
        summary = {"signature": signature_of(stages)} | shape_of(wide[None], stages, layout)
    return {name: values[0] for name, values in summary.items()}


def shape_of(updates: Tensor, stages: dict[str, Tensor], layout: Layout) -> dict[str, Tensor]:
    """By name, `[updates, ...]`, from `[updates, parameters]` in float64 and its `stages_of`."""
    found = {"class_norms": length(layout.params.rows(updates, layout.head))}
    for stage in BACKBONE:
        found |= _central_moments(stages[stage], stage)
    found["layer4_largest"] = torch.maximum(stages["layer4"].amax(1), -stages["layer4"].amin(1))
    for stage in SPECTRAL_STAGES:
        for name in layout.matrices(stage):
            found[f"singular_values/{name}"] = _singular_values(layout.params.rows(updates, name))
    return found


def _central_moments(rows: Tensor, stage: str) -> dict[str, Tensor]:
    """Each row's second and fourth. Only `layer4` has a feature of the third."""
    count = rows.shape[1]
    centred = torch.sub(rows, rows.mean(1, keepdim=True), out=_room_like(rows))
    squares = torch.mul(centred, centred, out=_room_like(rows))
    moments = {f"{stage}_variance": squares.mean(1)}
    if stage == "layer4":
        moments[f"{stage}_third_moment"] = dots(centred, squares) / count
    moments[f"{stage}_fourth_moment"] = dots(squares, squares) / count
    return moments


def _room_like(rows: Tensor) -> Tensor | None:
    """For a result of that shape. None leaves it to torch, as autograd and other devices need."""
    return empty(*rows.shape, dtype=rows.dtype) if is_plain(rows) else None


def _singular_values(matrices: Tensor) -> Tensor:
    """Of `[updates, rows, columns]`, rising, on the host."""
    if matrices.shape[1] > matrices.shape[2]:
        matrices = matrices.mT
    # The eigenvalues of the small Gram matrix are the squared singular values, at a fraction of an SVD's cost.
    # The product suits a GPU. Finding eigenvalues is a long chain of small steps, which does not.
    gram = matmul(matrices, matrices.mT).cpu()
    return torch.linalg.eigvalsh(gram).relu().sqrt()
