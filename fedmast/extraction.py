"""The 32 features of a round's updates."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from fedmast.columns import FEATURES
from fl.stages import by_name
from fl.weights import STAGES, Layout, Packing

_NUMBERS_AT_ONCE = 1 << 20
"""Clients are measured in groups of about this many numbers, so that time and memory stay linear in their count."""
_TINY = 1e-12
_BATCHNORM_BUFFERS = ("running_mean", "running_var", "num_batches_tracked")
_BACKBONE = ("layer1", "layer2", "layer3", "layer4")
_SPECTRAL_STAGES = ("layer2", "layer3", "layer4", "head")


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
    shapes = _parameter_shapes(updates[0])
    others = [*updates, baseline] if baseline else updates
    if any(_parameter_shapes(other) != shapes for other in others):
        raise ValueError("the updates and the baseline must all have the same names and shapes")
    if isinstance(stages, Mapping):
        stages_by_name = {name: str(stages.get(name)) for name in shapes}
    else:
        stage_of = stages or by_name
        stages_by_name = {name: str(stage_of(name)) for name in shapes}
    layout = Layout(params=Packing(shapes), buffers=Packing({}), stages=stages_by_name)

    rows = torch.stack([layout.params.flatten(update) for update in updates])
    finite = rows.isfinite().all(1).tolist()
    if not all(finite):
        raise ValueError(f"update {finite.index(False)} is not finite")
    table = extract(rows, layout, layout.params.flatten(baseline) if baseline else None)
    return dict(zip(FEATURES, table.T, strict=True))


def _parameter_shapes(update: Mapping[str, Tensor]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(tensor.shape) for name, tensor in update.items() if not name.endswith(_BATCHNORM_BUFFERS)}


def extract(updates: Tensor, layout: Layout, baseline: Tensor | None) -> np.ndarray:
    """`[clients, FEATURES]` in float64, from finite `[clients, parameters]` on the host. What is undefined is NaN."""
    count = len(updates)
    mean = torch.from_numpy(updates.numpy().mean(0, dtype=np.float64))
    baseline = torch.full_like(mean, torch.nan) if baseline is None else baseline.double()
    groups = min(count, math.ceil(updates.numel() / _NUMBERS_AT_ONCE))
    tables = [
        measure(group.double(), mean=mean, count=count, baseline=baseline, layout=layout)
        for group in updates.tensor_split(groups)
    ]
    return torch.cat(tables).nan_to_num(nan=torch.nan, posinf=torch.nan, neginf=torch.nan).numpy()


def measure(updates: Tensor, *, mean: Tensor, count: int, baseline: Tensor, layout: Layout) -> Tensor:
    """`[updates, FEATURES]` for some of a round's `count` updates, whose `mean` is given. All is in float64.

    The features can be differentiated. Autograd adds up their gradients in the reverse of the order in which they
    are computed here, so another order would round `white-box`'s updates differently.
    """
    stages = {stage: _stage(updates, layout, stage) for stage in STAGES}

    # Norms.
    signature = torch.stack([_length(stages[stage]) for stage in STAGES], dim=1)
    mean_signature = torch.stack([_length(_stage(mean, layout, stage)) for stage in STAGES])
    found = {f"{stage}_norm": signature[:, column] for column, stage in enumerate(STAGES)}
    norm = _length(signature)
    found["norm"] = norm

    # Against the round's mean, and against the baseline.
    to_mean = _Comparison(updates, norm, mean)
    to_baseline = _Comparison(updates, norm, baseline)
    found["dist_to_mean"] = to_mean.distance()
    found["cos_to_mean"] = to_mean.cos()
    found["dist_to_baseline"] = to_baseline.distance()
    found["cos_to_baseline"] = to_baseline.cos()
    found["cos_to_others"] = to_mean.cos_to_others(count)
    found["signature_cos"] = _Comparison(signature, norm, mean_signature).cos()
    layer4_to_mean = _Comparison(stages["layer4"], found["layer4_norm"], _stage(mean, layout, "layer4"))
    found["layer4_cos_to_mean"] = layer4_to_mean.cos()
    head_to_mean = _Comparison(stages["head"], found["head_norm"], _stage(mean, layout, "head"))
    found["head_cos_to_others"] = head_to_mean.cos_to_others(count)

    # The head's weight matrix.
    head = layout.params.rows(updates, layout.head)
    found["head_sign_agreement"] = _sign_agreement(head, layout.params.rows(baseline, layout.head))
    found["class_entropy"] = _entropy(_length(head))

    # The shape of each stage's values.
    skewness = {}
    kurtosis = {}
    for stage in _BACKBONE:
        skewness[stage], kurtosis[stage] = _skewness_and_kurtosis(stages[stage])
    found["layer4_skewness"] = skewness["layer4"]
    found["layer3_kurtosis"] = kurtosis["layer3"]
    found["backbone_kurtosis"] = torch.stack(list(kurtosis.values())).nan_to_num().amax(0)
    largest = torch.maximum(stages["layer4"].amax(1), -stages["layer4"].amin(1))
    found["layer4_peak"] = largest / found["layer4_norm"]

    # Where the energy lies.
    found["head_share"] = found["head_norm"] / norm
    found["head_to_backbone"] = found["head_norm"] / signature[:, :-1].sum(1)
    found["head_share_x_kurtosis"] = found["head_share"] * found["backbone_kurtosis"]

    for stage in _SPECTRAL_STAGES:
        found[f"{stage}_top_sv"], found[f"{stage}_entropy"] = _spectrum(updates, layout, stage)
    return torch.stack([found[name] for name in FEATURES], dim=1)


def _stage(flat: Tensor, layout: Layout, stage: str) -> Tensor:
    """That stage's part of `[..., parameters]`. A stage without parameters reads as one zero."""
    parts = [layout.params.slices[name] for name in layout.names(stage)]
    if not parts:
        return flat.new_zeros(*flat.shape[:-1], 1)
    span = slice(parts[0].start, parts[-1].stop)
    is_contiguous = sum(part.stop - part.start for part in parts) == span.stop - span.start
    if is_contiguous:
        return flat[..., span]
    return torch.cat([flat[..., part] for part in parts], dim=-1)


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`. In float64, NumPy's is about twice as fast as torch's, but has no gradient."""
    if a.requires_grad or b.requires_grad:
        return a @ b
    return torch.from_numpy(np.asarray(a.numpy() @ b.numpy()))


def _dots(rows: Tensor, others: Tensor) -> Tensor:
    """Dot products along the last dimension."""
    return _matmul(rows[..., None, :], others[..., None])[..., 0, 0]


def _length(rows: Tensor) -> Tensor:
    """L2 norms along the last dimension."""
    return _dots(rows, rows).sqrt()


class _Comparison:
    """Rows against one vector. In float64, three dot products give all that is needed without a copy of the rows."""

    def __init__(self, rows: Tensor, lengths: Tensor, vector: Tensor) -> None:
        self.lengths = lengths
        self.dots = _dots(rows, vector)
        self.vector_length = _length(vector)

    def cos(self) -> Tensor:
        return self.dots / (self.lengths * self.vector_length + _TINY)

    def distance(self, times: float = 1) -> Tensor:
        """To that multiple of the vector."""
        squared = self.lengths**2 - 2 * times * self.dots + (times * self.vector_length) ** 2
        return squared.clamp(min=0).sqrt()

    def cos_to_others(self, count: int) -> Tensor:
        """If the vector is the mean of `count` rows: the cosine to the mean of the others. NaN if there are none."""
        # The others' sum is `count * vector - row`.
        others_lengths = self.distance(times=count)
        dots = count * self.dots - self.lengths**2
        # Below this, the others' sum is lost in the rounding of the row's own share.
        dots = dots.where(others_lengths > 1e-7 * self.lengths, 0)
        if count <= 1:
            return dots * torch.nan
        return dots / (self.lengths * others_lengths + _TINY * (count - 1))


def _sign_agreement(matrices: Tensor, other: Tensor) -> Tensor:
    """For each matrix, the share of the entries that moved in both whose sign is that of `other`."""
    moved = (matrices.abs() > _TINY) & (other.abs() > _TINY)
    agreeing = moved & ((matrices > 0) == (other > 0))
    return agreeing.sum((1, 2)).double() / moved.sum((1, 2))


def _entropy(values: Tensor) -> Tensor:
    """In nats, of the values' shares along the last dimension."""
    shares = values / values.sum(-1, keepdim=True)
    return torch.special.entr(shares.clamp(min=1e-300)).sum(-1)  # at 0 the gradient would be infinite


def _skewness_and_kurtosis(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's population skewness and excess kurtosis; NaN for a row without variance."""
    centred = rows - rows.mean(1, keepdim=True)
    squares = centred * centred
    variance = squares.mean(1)
    variance = variance.where(variance >= _TINY, torch.nan)
    third_moment = _dots(centred, squares) / rows.shape[1]
    fourth_moment = _dots(squares, squares) / rows.shape[1]
    return third_moment / variance**1.5, fourth_moment / variance**2 - 3


def _singular_values(matrices: Tensor) -> Tensor:
    """Of `[updates, rows, columns]`, rising."""
    if matrices.shape[1] > matrices.shape[2]:
        matrices = matrices.mT
    # The eigenvalues of the small Gram matrix are the squared singular values, at a fraction of an SVD's cost.
    return torch.linalg.eigvalsh(_matmul(matrices, matrices.mT)).relu().sqrt()


def _spectrum(updates: Tensor, layout: Layout, stage: str) -> tuple[Tensor, Tensor]:
    """A stage's top_sv and entropy: the means over its matrices, weighted by their norms. 0 if it did not move."""
    top_sv = updates.new_zeros(len(updates))
    entropy = updates.new_zeros(len(updates))
    total_weight = updates.new_zeros(len(updates))
    for name in layout.matrices(stage):
        singular = _singular_values(layout.params.rows(updates, name))
        frobenius = _length(singular)
        top_sv += (frobenius * singular[:, -1] / singular.sum(1)).nan_to_num()
        entropy += (frobenius * _entropy(singular)).nan_to_num()
        total_weight += frobenius
    return (top_sv / total_weight).nan_to_num(), (entropy / total_weight).nan_to_num()
