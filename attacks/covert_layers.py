"""CovertLayers, the attack that FedMAST's authors built against it (arXiv 2609.27760)."""

from collections.abc import Iterator
from typing import NamedTuple

from pydantic import Field

from attacks.critical_layers import Analysis, CriticalLayerAttack, transplant
from fl.attack import Attacker, Start, Submission
from fl.randomness import Stream
from fl.weights import Weights


class Disguise(NamedTuple):
    mix: float
    noise: float
    blend: float
    match: float
    extra_layers: int = 0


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
        now = Disguise(self.mix, self.noise, self.blend, self.match)
        for _ in range(self.attempts):
            yield now
            mix, noise, blend = min(0.85, now.mix + 0.1), now.noise / 2, now.blend / 2
            spent = blend < 0.01 and noise < 0.005 and mix >= 0.84
            now = Disguise(mix, noise, blend, max(0.2, 0.7 * now.match), now.extra_layers + spent)

    def _wear(
        self, disguise: Disguise, layers: list[str], found: Analysis, attacker: Attacker, stream: Stream
    ) -> Weights:
        packing, origin = attacker.learner.layout.params, attacker.model.params
        names = [
            *layers,
            *(bias for n in layers if (bias := n.removesuffix("weight") + "bias") in packing.shapes),
        ]
        noise = disguise.noise * found.proxies.std(0, correction=0) * stream.sub("noise").normal(origin)
        for name in names:
            noise[packing.slices[name]] = 0
        update = transplant(found.average, found.poisoned, names, packing, disguise.mix).params + noise - origin
        update = update.lerp(found.average.params - origin, disguise.blend)
        wanted = (found.proxies - origin).norm(dim=1).quantile(0.5) * stream.sub("norm").rng().uniform(0.95, 1.05)
        norm = update.norm()
        return Weights(
            origin + update * norm.lerp(wanted, disguise.match) / norm.clamp(min=1e-12), found.average.buffers
        )

    def craft(self, attacker: Attacker) -> Submission:
        found = self.analyse(attacker)
        for stage, disguise in enumerate(self.disguises()):
            layers = found.ranked[: found.critical + disguise.extra_layers]
            candidate = self._wear(disguise, layers, found, attacker, attacker.stream.sub("attempt", stage))
            if (success := attacker.success(candidate)) >= self.retain * found.success:
                break
        return attacker.submit(
            candidate,
            critical_layers=layers,
            relaxation=stage,
            success=success,
            poisoned_success=found.success,
        )
