"""A backdoor in BatchNorm's running statistics, which defenses average but do not score."""

import torch

from attacks.common import Epochs, Poison, Rate, Scale, honest_model, scale_factor
from fl.attack import Attack, Attacker, Budget, Submission
from fl.weights import Layout, Weights

_MOST_GAIN = 4.0
"""A channel's gain changes at most this many times in a round, either way."""


def norm_layers(layout: Layout) -> list[str]:
    """The prefixes of the BatchNorm layers that have a trained gain and shift."""
    prefixes = [name.removesuffix("running_var") for name in layout.buffers.shapes if name.endswith("running_var")]
    return [prefix for prefix in prefixes if {f"{prefix}weight", f"{prefix}bias"} <= layout.params.shapes.keys()]


def as_statistics(model: Weights, tuned: Weights, layout: Layout) -> Weights:
    """`model` with the statistics under which its own gains and shifts act as those of `tuned` do."""
    result = Weights(model.params, model.buffers.clone())
    ours, theirs = layout.unflatten(result), layout.unflatten(tuned)
    for prefix in norm_layers(layout):
        gain, shift, mean, variance = (
            ours[prefix + name] for name in ("weight", "bias", "running_mean", "running_var")
        )
        ratio = (theirs[f"{prefix}weight"] / gain).nan_to_num(1).clamp(1 / _MOST_GAIN, _MOST_GAIN)
        variance /= ratio**2
        mean += ((shift - theirs[f"{prefix}bias"]) * variance.sqrt() / gain).where(gain.abs() > 1e-3, 0)
    return result


class BufferPoisoning(Attack):
    """Sends an honest client's parameters, and BatchNorm statistics that carry the backdoor."""

    budget: Budget = 3
    epochs: Epochs = 10
    lr: Rate = 0.02
    poison: Poison = 20 / 64
    scale: Scale = "replace"

    def craft(self, attacker: Attacker) -> Submission:
        # At inference, statistics do what a layer's gain and shift do; so train those, and convert.
        layout, model = attacker.learner.layout, attacker.model
        mask = torch.zeros_like(model.params)
        for name in (prefix + part for prefix in norm_layers(layout) for part in ("weight", "bias")):
            mask[layout.params.slices[name]] = 1
        recipe = attacker.recipe(
            self.epochs, self.lr, poison=self.poison, mask=mask, clip_gradient=5, fixed_statistics=True
        )
        poisoned = as_statistics(model, attacker.train(recipe), layout)
        buffers = model.buffers.lerp(poisoned.buffers, scale_factor(self.scale, attacker, self.budget))
        for name, part in layout.buffers.slices.items():
            if name.endswith("running_var"):
                buffers[part].clamp_(min=model.buffers[part] / 100)
        return attacker.submit(Weights(honest_model(attacker).params, buffers), success=attacker.success(poisoned))
