"""The features that compare an update with the round's mean or with the baseline."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from fedmast.algebra import dots, length, signature_of, stage_of, stages_of
from fedmast.robust import TINY
from fl.weights import STAGES, Layout


@dataclass
class _Vector:
    values: Tensor

    @cached_property
    def length(self) -> Tensor:
        return length(self.values)


class Reference:
    """What all of a round's updates are compared with. What follows from it alone is computed once, on first use."""

    def __init__(self, *, mean: Tensor, count: int, baseline: Tensor, layout: Layout) -> None:
        """`mean` is that of `count` updates. It and `baseline` are `[parameters]` in float64."""
        self.mean, self.baseline = _Vector(mean), _Vector(baseline)
        self.count, self.layout = count, layout

    @cached_property
    def mean_signature(self) -> _Vector:
        return _Vector(signature_of(stages_of(self.mean.values, self.layout)))

    @cached_property
    def mean_layer4(self) -> _Vector:
        return _Vector(stage_of(self.mean.values, self.layout, "layer4"))

    @cached_property
    def mean_head(self) -> _Vector:
        return _Vector(stage_of(self.mean.values, self.layout, "head"))


def compare(updates: Tensor, stages: dict[str, Tensor], signature: Tensor, reference: Reference) -> dict[str, Tensor]:
    """Those features and the norms, by name, from `[updates, parameters]` in float64, its stages and their norms."""
    count, layout, mean_signature = reference.count, reference.layout, reference.mean_signature
    found = {f"{stage}_norm": signature[:, column] for column, stage in enumerate(STAGES)}
    norm = length(signature)
    found["norm"] = norm

    to_mean = _Comparison(updates, norm, reference.mean)
    to_baseline = _Comparison(updates, norm, reference.baseline)
    found["dist_to_mean"] = to_mean.distance()
    found["cos_to_mean"] = to_mean.cos()
    found["dist_to_baseline"] = to_baseline.distance()
    found["cos_to_baseline"] = to_baseline.cos()
    found["cos_to_others"] = to_mean.cos_to_others(count)
    found["signature_cos"] = _Comparison(signature, norm, mean_signature).cos()
    layer4_to_mean = _Comparison(stages["layer4"], found["layer4_norm"], reference.mean_layer4)
    found["layer4_cos_to_mean"] = layer4_to_mean.cos()
    head_to_mean = _Comparison(stages["head"], found["head_norm"], reference.mean_head)
    found["head_cos_to_others"] = head_to_mean.cos_to_others(count)

    head = layout.params.rows(updates, layout.head)
    found["head_sign_agreement"] = _sign_agreement(head, layout.params.rows(reference.baseline.values, layout.head))
    return found


class _Comparison:
    """Rows against one vector. In float64, three dot products give all that is needed without a copy of the rows."""

    def __init__(self, rows: Tensor, lengths: Tensor, vector: _Vector) -> None:
        self.lengths = lengths
        self.dots = dots(rows, vector.values)
        self.vector_length = vector.length

    def cos(self) -> Tensor:
        return self.dots / (self.lengths * self.vector_length + TINY)

    def distance(self, times: float = 1) -> Tensor:
        """To that multiple of the vector."""
        squared = self.lengths**2 - 2 * times * self.dots + (times * self.vector_length) ** 2
        return squared.clamp(min=0).sqrt()

    def cos_to_others(self, count: int) -> Tensor:
        """If the vector is the mean of `count` rows: the cosine to the mean of the others. NaN if there are none."""
        # The others' sum is `count * vector - row`.
        others_lengths = self.distance(times=count)
        others_dots = count * self.dots - self.lengths**2
        # Below this, the others' sum is lost in the rounding of the row's own share.
        others_dots = others_dots.where(others_lengths > 1e-7 * self.lengths, 0)
        if count <= 1:
            return others_dots * torch.nan
        return others_dots / (self.lengths * others_lengths + TINY * (count - 1))


def _sign_agreement(matrices: Tensor, other: Tensor) -> Tensor:
    """For each matrix, the share of the entries that moved in both whose sign is that of `other`."""
    moved = (matrices.abs() > TINY) & (other.abs() > TINY)
    agreeing = moved & ((matrices > 0) == (other > 0))
    return agreeing.sum((1, 2)).double() / moved.sum((1, 2))
