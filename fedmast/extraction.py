"""The 32 features of a round's updates."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from fedmast.columns import FEATURES
from fl.stages import by_name
from fl.weights import STAGES, Layout, Packing

_NUMBERS_AT_ONCE = 1 << 20
"""Clients are measured in groups of about this many numbers, so that time and memory stay linear in their count."""


def features(
    updates: Sequence[Mapping[str, Tensor]],
    baseline: Mapping[str, Tensor] | None = None,
    stages: Mapping[str, str] | Callable[[str], str] | None = None,
) -> dict[str, np.ndarray]:
    """Each feature's values over the clients.

    `updates` are differences of parameters by name; BatchNorm's buffers are left out if present. `stages`
    gives each name's stage (`stem`, `layer1` to `layer4`, `head`); by default, as in a torchvision ResNet.
    For another network, `fl.stages.of_module(module)` gives them.
    """
    if not updates:
        raise ValueError("there are no updates")
    buffers = ("running_mean", "running_var", "num_batches_tracked")

    def shapes_of(update: Mapping[str, Tensor]) -> dict[str, tuple[int, ...]]:
        return {name: tuple(tensor.shape) for name, tensor in update.items() if not name.endswith(buffers)}

    shapes = shapes_of(updates[0])
    if any(shapes_of(other) != shapes for other in [*updates, baseline or updates[0]]):
        raise ValueError("the updates and the baseline must all have the same names and shapes")
    stage_of = stages.get if isinstance(stages, Mapping) else stages or by_name
    layout = Layout(Packing(shapes), Packing({}), {name: str(stage_of(name)) for name in shapes})
    rows = torch.stack([layout.params.flatten(update) for update in updates])
    if not (finite := rows.isfinite().all(1)).all():
        raise ValueError(f"update {finite.tolist().index(False)} is not finite")
    table = extract(rows, layout, layout.params.flatten(baseline) if baseline else None)
    return dict(zip(FEATURES, table.T, strict=True))


def extract(updates: Tensor, layout: Layout, baseline: Tensor | None) -> np.ndarray:
    """`[clients, FEATURES]` in float64, from finite `[clients, parameters]` on the host."""
    count = len(updates)
    mean = torch.from_numpy(updates.numpy().mean(0, dtype=np.float64))
    anchor = torch.full_like(mean, torch.nan) if baseline is None else baseline.double()
    groups = updates.tensor_split(min(count, -(-updates.numel() // _NUMBERS_AT_ONCE)))
    table = torch.cat([measure(group.double(), mean, count, anchor, layout) for group in groups])
    return table.nan_to_num(torch.nan, torch.nan, torch.nan).numpy()


def _stage(flat: Tensor, layout: Layout, stage: str) -> Tensor:
    parts = [layout.params.slices[name] for name in layout.names(stage)]
    if not parts:
        return flat.new_zeros(*flat.shape[:-1], 1)
    if sum(part.stop - part.start for part in parts) == parts[-1].stop - parts[0].start:
        return flat[..., parts[0].start : parts[-1].stop]
    return torch.cat([flat[..., part] for part in parts], -1)


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    """In float64, NumPy's is about twice as fast as torch's."""
    return a @ b if a.requires_grad or b.requires_grad else torch.from_numpy(np.asarray(a.numpy() @ b.numpy()))


def _dots(rows: Tensor, others: Tensor) -> Tensor:
    return _matmul(rows[..., None, :], others[..., None])[..., 0, 0]


def _length(rows: Tensor) -> Tensor:
    return _dots(rows, rows).sqrt()


class _Pair:
    """Rows against one vector. In float64, three dot products give all that is needed without a copy of the rows."""

    def __init__(self, rows: Tensor, lengths: Tensor, other: Tensor) -> None:
        self.lengths, self.dots, self.other = lengths, _dots(rows, other), _length(other)

    def cos(self) -> Tensor:
        return self.dots / (self.lengths * self.other + 1e-12)

    def distance(self, times: float = 1) -> Tensor:
        """To that multiple of the vector."""
        return (self.lengths**2 - 2 * times * self.dots + (times * self.other) ** 2).clamp(min=0).sqrt()

    def cos_to_others(self, count: int) -> Tensor:
        """If the vector is the mean of `count` rows: the cosine to the mean of the others."""
        lengths = self.distance(count)
        # Below this, the others' sum is lost in the rounding of the row's own share.
        dots = (count * self.dots - self.lengths**2).where(lengths > 1e-7 * self.lengths, 0)
        return dots / (self.lengths * lengths + 1e-12 * (count - 1)) if count > 1 else dots * torch.nan


def _entropy(values: Tensor) -> Tensor:
    return torch.special.entr((values / values.sum(-1, keepdim=True)).clamp(min=1e-300)).sum(-1)


def _skewness_and_kurtosis(rows: Tensor) -> tuple[Tensor, Tensor]:
    centred = rows - rows.mean(1, keepdim=True)
    squares = centred * centred
    variance = squares.mean(1)
    variance = variance.where(variance >= 1e-12, torch.nan)
    third, fourth = _dots(centred, squares) / rows.shape[1], _dots(squares, squares) / rows.shape[1]
    return third / variance**1.5, fourth / variance**2 - 3


def _spectrum(u: Tensor, layout: Layout, stage: str) -> tuple[Tensor, Tensor]:
    """A stage's top_sv and entropy."""
    top_sv, entropy, weight = (u.new_zeros(len(u)) for _ in range(3))
    for name in layout.matrices(stage):
        matrix = layout.params.rows(u, name)
        matrix = matrix if matrix.shape[1] <= matrix.shape[2] else matrix.mT
        # The eigenvalues of the small Gram matrix are the squared singular values, at a fraction of an SVD's cost.
        singular = torch.linalg.eigvalsh(_matmul(matrix, matrix.mT)).relu().sqrt()
        frobenius = _length(singular)
        top_sv += (frobenius * singular[:, -1] / singular.sum(1)).nan_to_num()
        entropy += (frobenius * _entropy(singular)).nan_to_num()
        weight += frobenius
    return (top_sv / weight).nan_to_num(), (entropy / weight).nan_to_num()


def measure(u: Tensor, mean: Tensor, count: int, baseline: Tensor, layout: Layout) -> Tensor:
    """The features of some of a round's `count` updates, all in float64. They can be differentiated."""
    stage = {name: _stage(u, layout, name) for name in STAGES}
    signature = torch.stack([_length(stage[name]) for name in STAGES], 1)
    mean_signature = torch.stack([_length(_stage(mean, layout, name)) for name in STAGES])
    f = {f"{name}_norm": signature[:, i] for i, name in enumerate(STAGES)}
    f["norm"] = norm = _length(signature)

    for name, pair in (("mean", to_mean := _Pair(u, norm, mean)), ("baseline", _Pair(u, norm, baseline))):
        f[f"dist_to_{name}"], f[f"cos_to_{name}"] = pair.distance(), pair.cos()
    f["cos_to_others"] = to_mean.cos_to_others(count)
    f["signature_cos"] = _Pair(signature, norm, mean_signature).cos()
    f["layer4_cos_to_mean"] = _Pair(stage["layer4"], f["layer4_norm"], _stage(mean, layout, "layer4")).cos()
    f["head_cos_to_others"] = _Pair(stage["head"], f["head_norm"], _stage(mean, layout, "head")).cos_to_others(count)

    head, baseline_head = layout.params.rows(u, layout.head), layout.params.rows(baseline, layout.head)
    moved = (head.abs() > 1e-12) & (baseline_head.abs() > 1e-12)
    agreeing = moved & ((head > 0) == (baseline_head > 0))
    f["head_sign_agreement"] = agreeing.sum((1, 2)).double() / moved.sum((1, 2))
    f["class_entropy"] = _entropy(_length(head))

    moments = {name: _skewness_and_kurtosis(stage[name]) for name in STAGES[1:5]}
    f["layer4_skewness"], f["layer3_kurtosis"] = moments["layer4"][0], moments["layer3"][1]
    f["backbone_kurtosis"] = torch.stack([kurtosis for _, kurtosis in moments.values()]).nan_to_num().amax(0)
    f["layer4_peak"] = torch.maximum(stage["layer4"].amax(1), -stage["layer4"].amin(1)) / f["layer4_norm"]

    f["head_share"] = f["head_norm"] / norm
    f["head_to_backbone"] = f["head_norm"] / signature[:, :-1].sum(1)
    f["head_share_x_kurtosis"] = f["head_share"] * f["backbone_kurtosis"]
    for name in STAGES[2:]:
        f[f"{name}_top_sv"], f[f"{name}_entropy"] = _spectrum(u, layout, name)
    return torch.stack([f[name] for name in FEATURES], 1)
