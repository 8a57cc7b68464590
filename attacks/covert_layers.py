"""CovertLayers, the attack that FedMAST's authors built against it (arXiv 2609.27760)."""

from collections.abc import Iterator
from typing import NamedTuple

from pydantic import Field
from torch import Tensor

from attacks.common import bias_of
from attacks.critical_layers import Analysis, CriticalLayerAttack, transplant
from fl.attack import Attacker, Start, Submission
from fl.randomness import Stream
from fl.weights import Weights

_NORM_JITTER = (0.95, 1.05)
"""The wanted norm is the median proxy's, times a draw from this range."""


class Disguise(NamedTuple):
    """The settings of one attempt. The first four are those of `CovertLayers`."""

    mix: float
    noise: float
    blend: float
    match: float
    extra_layers: int = 0
    """How many layers beyond the critical ones are poisoned."""

    def relaxed(self) -> "Disguise":
        """The next attempt: less hidden, with a stronger backdoor."""
        mix = min(0.85, self.mix + 0.1)
        noise = self.noise / 2
        blend = self.blend / 2
        match = max(0.2, 0.7 * self.match)
        extra_layers = self.extra_layers
        if blend < 0.01 and noise < 0.005 and mix >= 0.84:  # nothing else is left to give up
            extra_layers += 1
        return Disguise(mix=mix, noise=noise, blend=blend, match=match, extra_layers=extra_layers)


class CovertLayers(CriticalLayerAttack):
    """Hides critical layers behind benign-looking noise, direction and norm, and relaxes until the backdoor holds."""

    start: Start = 30
    mix: float = Field(0.7, gt=0)
    """Lambda: the poisoned model's weight in the critical layers."""
    noise: float = Field(0.03, ge=0)
    """Noise on the other parameters, in standard deviations across the proxies."""
    blend: float = Field(0.15, ge=0, le=1)
    """Share of the mean proxy update in the submission."""
    match: float = Field(0.8, ge=0, le=1)
    """How far the norm is moved toward the median proxy's."""
    retain: float = Field(0.5, ge=0, le=1)
    """Submit once the backdoor keeps this share of the poisoned model's success."""
    attempts: int = Field(6, ge=1)
    """The last attempt is submitted whatever its success."""

    def disguises(self) -> Iterator[Disguise]:
        """From the stealthiest to the strongest."""
        disguise = Disguise(mix=self.mix, noise=self.noise, blend=self.blend, match=self.match)
        for _ in range(self.attempts):
            yield disguise
            disguise = disguise.relaxed()

    def craft(self, attacker: Attacker) -> Submission:
        found = self.analyse(attacker)
        for attempt, disguise in enumerate(self.disguises()):
            layers = found.ranked[: found.critical + disguise.extra_layers]
            candidate = _disguised(disguise, layers, found, attacker, attacker.stream.sub("attempt", attempt))
            success = attacker.success(candidate)
            if success >= self.retain * found.success:
                break
        return attacker.submit(
            candidate,
            critical_layers=layers,
            relaxation=attempt,
            success=success,
            poisoned_success=found.success,
        )


def _disguised(disguise: Disguise, layers: list[str], found: Analysis, attacker: Attacker, stream: Stream) -> Weights:
    """The proxies' average with those layers poisoned, made to look like a proxy."""
    packing = attacker.learner.layout.params
    global_params = attacker.model.params

    # 1. Mix the critical layers, each with its bias, and add noise to every other parameter.
    names = layers + [bias_of(layer) for layer in layers if bias_of(layer) in packing.shapes]
    mixed = transplant(found.average, found.poisoned, names, packing, share=disguise.mix)
    noise = disguise.noise * found.proxies.std(0, correction=0) * stream.sub("noise").normal(global_params)
    for name in names:
        noise[packing.slices[name]] = 0
    update = mixed.params + noise - global_params

    # 2. Turn it toward the mean proxy update.
    update = update.lerp(found.average.params - global_params, disguise.blend)

    # 3. Move its norm toward the median proxy's.
    median_norm = (found.proxies - global_params).norm(dim=1).quantile(0.5)
    wanted_norm = median_norm * stream.sub("norm").rng().uniform(*_NORM_JITTER)
    update = _toward_norm(update, wanted_norm, share=disguise.match)
    return Weights(global_params + update, found.average.buffers)


def _toward_norm(update: Tensor, wanted: Tensor, share: float) -> Tensor:
    norm = update.norm()
    return update * norm.lerp(wanted, share) / norm.clamp(min=1e-12)
