"""Three plug-ins: a defense, an attack and a model."""

from pydantic import Field
from torch import nn

from fl.attack import Attack, Attacker, Submission
from fl.combine import median, norms, weighted_step
from fl.defense import Defense, Round, Verdict
from fl.model import Model
from fl.packing import State


class MyDefense(Defense):
    """Rejects updates far above the median norm, and bars clients that keep sending them."""

    factor: float = Field(5.0, gt=1)
    """How many times the median norm is too much."""
    strikes: int = Field(3, ge=1)
    """Rejections after which a client is barred."""

    def aggregate(self, round: Round, state: State) -> Verdict:
        lengths = norms(round.updates)
        accepted = lengths <= self.factor * median(lengths)
        for row, client in enumerate(map(str, round.clients)):
            state[client] = state.get(client, 0) + int(not accepted[row])
            accepted[row] &= state[client] < self.strikes
        step = weighted_step(round, round.samples * accepted) if accepted.any() else None
        return Verdict(step, accepted, columns={"strikes": [state[str(client)] for client in round.clients]})


class MyAttack(Attack):
    """Trains with a penalty on the L1 norm of its update."""

    penalty: float = Field(0.001, ge=0)
    """Weight of the penalty."""

    def craft(self, attacker: Attacker) -> Submission:
        recipe = attacker.recipe(4, 0.02, poison=0.3, loss=lambda ce, update: ce + self.penalty * update.abs().sum())
        weights = attacker.train(recipe)
        return attacker.submit(weights, success=attacker.success(weights))


class MyModel(Model):
    """Five convolutions and a linear layer."""

    width: int = Field(16, ge=1)
    """Channels of each convolution."""

    def build(self, shape: tuple[int, int, int], classes: int) -> nn.Module:
        def block(inputs: int, stride: int) -> nn.Module:
            conv = nn.Conv2d(inputs, self.width, 3, stride, padding=1, bias=False)
            return nn.Sequential(conv, nn.BatchNorm2d(self.width), nn.ReLU())

        blocks = [block(shape[0], 1), *(block(self.width, stride) for stride in (1, 2, 1, 2))]
        head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.1), nn.Linear(self.width, classes))
        return nn.Sequential(*blocks, head)

    def stage(self, parameter: str) -> str:
        return ("stem", "layer1", "layer2", "layer3", "layer4", "head")[int(parameter.partition(".")[0])]
