"""The 32 features of a round's updates."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from fedmast.algebra import length, signature_of, stages_of
from fedmast.columns import FEATURES
from fedmast.comparison import Reference, compare
from fedmast.robust import TINY
from fedmast.summary import BACKBONE, SPECTRAL_STAGES, shape_of, summarise
from fedmast.threads import one_thread
from fl.allocation import copy_of, empty
from fl.columnwise import by_columns
from fl.stages import by_name
from fl.summaries import Summary
from fl.weights import Layout, Packing, is_finite

_NUMBERS_AT_ONCE = 1 << 20
"""Clients are compared in groups of about this many numbers, so that time and memory stay linear in their count."""
_BATCHNORM_BUFFERS = ("running_mean", "running_var", "num_batches_tracked")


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

    rows = empty(len(updates), layout.params.size)
    with one_thread():
        for number, update in enumerate(updates):
            layout.params.flatten(update, out=rows[number])
            if not is_finite(rows[number]):
                raise ValueError(f"update {number} is not finite")
        flat_baseline = layout.params.flatten(baseline) if baseline else None
    table = extract(rows, layout, flat_baseline)
    return dict(zip(FEATURES, table.T, strict=True))


def _parameter_shapes(update: Mapping[str, Tensor]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(tensor.shape) for name, tensor in update.items() if not name.endswith(_BATCHNORM_BUFFERS)}


def extract(updates: Tensor, layout: Layout, baseline: Tensor | None, summaries: Summary | None = None) -> np.ndarray:
    """`[clients, FEATURES]` in float64, from finite `[clients, parameters]` on the host. What is undefined is NaN.

    `summaries` has each update's `summarise`, stacked, if those have been made already.
    """
    if summaries is None:
        each = [summarise(update, layout) for update in updates]
        summaries = {name: torch.stack([summary[name] for summary in each]) for name in each[0]}
    with one_thread():
        table = _round_table(updates, layout, baseline, summaries)
    return table.nan_to_num(nan=torch.nan, posinf=torch.nan, neginf=torch.nan).numpy()


def _round_table(updates: Tensor, layout: Layout, baseline: Tensor | None, summaries: Summary) -> Tensor:
    count, width = updates.shape
    if baseline is None:
        baseline = torch.tensor(torch.nan).expand(width)
    reference = Reference(mean=_mean(updates), count=count, baseline=copy_of(baseline, torch.float64), layout=layout)

    groups = updates.tensor_split(min(count, math.ceil(updates.numel() / _NUMBERS_AT_ONCE)))
    room = empty(*groups[0].shape, dtype=torch.float64)  # the first group is the largest
    tables = []
    first = 0
    for group in groups:
        wide = room[: len(group)].copy_(group)
        own = {name: values[first : first + len(group)] for name, values in summaries.items()}
        compared = compare(wide, stages_of(wide, layout), own["signature"], reference)
        tables.append(_table(compared, own, layout))
        first += len(group)
    return torch.cat(tables)


def _mean(updates: Tensor) -> Tensor:
    """`[parameters]` in float64."""
    return by_columns(lambda block: torch.from_numpy(block.double().numpy().mean(0)), updates)


def measure(updates: Tensor, *, mean: Tensor, count: int, baseline: Tensor, layout: Layout) -> Tensor:
    """`[updates, FEATURES]` for some of a round's `count` updates, whose `mean` is given. All is in float64.

    The features can be differentiated. Autograd adds up their gradients in the reverse of the order in which they
    are computed, here and in all that this calls, so another order would round `white-box`'s updates differently.
    """
    stages = stages_of(updates, layout)
    signature = signature_of(stages)
    reference = Reference(mean=mean, count=count, baseline=baseline, layout=layout)
    compared = compare(updates, stages, signature, reference)
    return _table(compared, {"signature": signature} | shape_of(updates, stages, layout), layout)


def _table(compared: dict[str, Tensor], own: Summary, layout: Layout) -> Tensor:
    """`[updates, FEATURES]`: those from `compare`, and the rest from the updates' own summaries."""
    found = dict(compared)
    found["class_entropy"] = _entropy(own["class_norms"])

    # The shape of each stage's values: population skewness and excess kurtosis, which are NaN without variance.
    kurtosis = {}
    for stage in BACKBONE:
        variance = own[f"{stage}_variance"]
        variance = variance.where(variance >= TINY, torch.nan)
        if stage == "layer4":
            found["layer4_skewness"] = own["layer4_third_moment"] / variance**1.5
        kurtosis[stage] = own[f"{stage}_fourth_moment"] / variance**2 - 3
    found["layer3_kurtosis"] = kurtosis["layer3"]
    found["backbone_kurtosis"] = torch.stack(list(kurtosis.values())).nan_to_num().amax(0)
    found["layer4_peak"] = own["layer4_largest"] / found["layer4_norm"]

    # Where the energy lies.
    found["head_share"] = found["head_norm"] / found["norm"]
    found["head_to_backbone"] = found["head_norm"] / own["signature"][:, :-1].sum(1)
    found["head_share_x_kurtosis"] = found["head_share"] * found["backbone_kurtosis"]

    for stage in SPECTRAL_STAGES:
        spectra = [own[f"singular_values/{name}"] for name in layout.matrices(stage)]
        found[f"{stage}_top_sv"], found[f"{stage}_entropy"] = _top_sv_and_entropy(spectra, len(found["norm"]))
    return torch.stack([found[name] for name in FEATURES], dim=1)


def _entropy(values: Tensor) -> Tensor:
    """In nats, of the values' shares along the last dimension."""
    shares = values / values.sum(-1, keepdim=True)
    return torch.special.entr(shares.clamp(min=1e-300)).sum(-1)  # at 0 the gradient would be infinite


def _top_sv_and_entropy(spectra: list[Tensor], count: int) -> tuple[Tensor, Tensor]:
    """For `count` updates, the means over a stage's matrices, weighted by their norms. 0 if it did not move."""
    top_sv = torch.zeros(count, dtype=torch.float64)
    entropy = torch.zeros(count, dtype=torch.float64)
    total_weight = torch.zeros(count, dtype=torch.float64)
    for singular in spectra:
        frobenius = length(singular)
        top_sv += (frobenius * singular[:, -1] / singular.sum(1)).nan_to_num()
        entropy += (frobenius * _entropy(singular)).nan_to_num()
        total_weight += frobenius
    return (top_sv / total_weight).nan_to_num(), (entropy / total_weight).nan_to_num()
