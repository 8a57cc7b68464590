"""What a model must offer, and its weights on disk."""

from abc import abstractmethod
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import nn

from fl.errors import DamagedFileError, InputError
from fl.files import FORMAT
from fl.randomness import Stream
from fl.settings import Component
from fl.weights import Layout, Weights


def resnet_stage(parameter: str) -> str:
    """The stage of a parameter that is named as in a torchvision ResNet."""
    module = parameter.partition(".")[0]
    return {"conv1": "stem", "bn1": "stem", "fc": "head"}.get(module, module)


class Model(Component):
    """An architecture."""

    @abstractmethod
    def build(self, shape: tuple[int, int, int], classes: int) -> nn.Module:
        """A network from normalised `[batch, *shape]` images to logits. Torch's generator is seeded."""

    def stage(self, parameter: str) -> str:
        """Which of `fl.weights.STAGES` a parameter belongs to."""
        return resnet_stage(parameter)


class Network:
    """A built model. Parameters that are not trained are the same in every run and process."""

    def __init__(self, model: Model, shape: tuple[int, int, int], classes: int) -> None:
        self.model, self.shape, self.classes = model, shape, classes
        self.module = self._build(Stream.of("untrained"))
        self.layout = Layout.of(self.module, model.stage)

    def _build(self, stream: Stream) -> nn.Module:
        with torch.random.fork_rng(devices=[]):
            stream.seed_torch(torch.device("cpu"))
            return self.model.build(self.shape, self.classes)

    def random_weights(self, stream: Stream) -> Weights:
        return self.layout.flatten(self._build(stream).state_dict())

    def read(self, path: Path) -> Weights:
        """Weights from a safetensors state dict. Integer buffers are optional."""
        try:
            tensors = safetensors.torch.load_file(path)
        except SafetensorError as error:
            raise DamagedFileError(f"{path} is damaged, or not a safetensors file: {error}") from None
        try:
            if extra := sorted(tensors.keys() - self.module.state_dict().keys()):
                raise ValueError(f"this model has no {extra[0]}")
            weights = self.layout.flatten(tensors)
        except ValueError as error:
            raise InputError(f"{path} was made for another model: {error}") from None
        if not torch.cat(weights).isfinite().all():
            raise InputError(f"{path} holds weights that are not finite")
        return weights

    def serialise(self, weights: Weights) -> bytes:
        """A safetensors file that the module's `load_state_dict` accepts."""
        tensors = self.module.state_dict() | self.layout.unflatten(weights)
        copies = {name: t.clone(memory_format=torch.contiguous_format) for name, t in tensors.items()}
        return safetensors.torch.save(copies, {"fedmast_format": str(FORMAT)})  # more keys would come in any order
