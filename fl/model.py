"""What a model must offer, and a model once it is built for a data set."""

from abc import abstractmethod
from functools import cached_property
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from fl import stages
from fl.data.dataset import Description
from fl.errors import InputError
from fl.files import FORMAT
from fl.modality import Shape
from fl.randomness import Stream
from fl.settings import Component
from fl.state_dicts import read_state_dict
from fl.tracing import Trace, trace
from fl.weights import Layout, Weights, check_shapes, trained_shapes


class Model(Component):
    """An architecture."""

    @abstractmethod
    def build(self, shape: tuple[int, int, int], classes: int) -> nn.Module:
        """A network from normalised `[batch, *shape]` inputs to logits. Torch's generator is seeded."""

    def stage(self, parameter: str) -> str:
        """Which of `fl.weights.STAGES` a parameter belongs to. Without an override, `fl.stages` works them out."""
        return stages.by_name(parameter)


class Network:
    """A built model.

    Its *weights* are what clients train and exchange. Its other tensors, such as a frozen backbone, are *fixed*: they
    are those of the file that `load` read, or else the same in every run and process.
    """

    def __init__(self, model: Model, data: Description) -> None:
        self.model, self.data = model, data
        self.module = self._build(Stream.of("untrained"))
        self.layout = Layout.of(self.module, self._stages())
        self.has_loaded_fixed = False
        """Whether `load` has changed a fixed tensor."""

    @property
    def shape(self) -> Shape:
        return self.data.facts.shape

    @property
    def classes(self) -> int:
        return self.data.facts.classes

    def _build(self, stream: Stream) -> nn.Module:
        with torch.random.fork_rng(devices=[]):
            stream.seed_torch(torch.device("cpu"))
            module = self.model.build(self.shape, self.classes)  # type: ignore[arg-type]
            if any(isinstance(parameter, nn.UninitializedParameter) for parameter in module.parameters()):
                with torch.no_grad():  # lazy layers take their shapes from the first batch
                    module.eval()(self.data.modality.trial_batches(self.shape)[0])
                module.train()
        return module

    @cached_property
    def trace(self) -> Trace:
        """What a forward pass does. It is taken on a copy, as it moves BatchNorm's statistics."""
        return trace(self._build(Stream.of("untrained")), self.data.modality.trial_batches(self.shape))

    def _stages(self) -> dict[str, str]:
        shapes = trained_shapes(self.module)
        if not shapes:
            raise ValueError("the model has no parameter to train")
        if type(self.model).stage is not Model.stage or stages.are_named(shapes):
            return {name: self.model.stage(name) for name in shapes}
        in_order_of_use = {name: shapes[name] for name in self.trace.parameters if name in shapes}
        return stages.by_depth(in_order_of_use, self.classes)

    def random_weights(self, stream: Stream) -> Weights:
        return self.layout.flatten(self._build(stream).state_dict())

    def _first_names(self) -> dict[str, str]:
        """For each name in the state dict, the first name of that tensor. They differ where layers share one."""
        first_by_identity: dict[int, str] = {}
        tensors = self.module.state_dict(keep_vars=True)
        return {name: first_by_identity.setdefault(id(tensor), name) for name, tensor in tensors.items()}

    def load(self, path: Path) -> Weights:
        """Take the fixed tensors from a state dict's file, and return its weights. Integer buffers are optional."""
        first_names = self._first_names()
        given = read_state_dict(path, first_names.keys())
        try:
            for name in given:
                if name not in first_names:
                    raise ValueError(f"this model has no {name}")
            tensors = {first_names[name]: tensor for name, tensor in given.items()}
            weights = self.layout.flatten(tensors)
            fixed = self._fixed_tensors(optional_in=tensors)
            check_shapes(tensors, {name: tuple(tensor.shape) for name, tensor in fixed.items()})
        except ValueError as error:
            raise InputError(f"{path} was made for another model: {error}") from None
        if not all(tensor.isfinite().all() for tensor in (*weights, *(tensors[name] for name in fixed))):
            raise InputError(f"{path} holds weights that are not finite")
        for name, tensor in fixed.items():
            value = tensors[name].to(tensor)
            self.has_loaded_fixed |= not torch.equal(tensor, value)
            tensor.copy_(value)
        return weights

    def _fixed_tensors(self, optional_in: dict[str, Tensor]) -> dict[str, Tensor]:
        """The frozen parameters, and those integer buffers that `optional_in` has, less BatchNorm's step counters."""
        fixed = {name: p.detach() for name, p in self.module.named_parameters() if not p.requires_grad}
        for name, buffer in self.module.named_buffers():
            if name in optional_in and not buffer.is_floating_point() and not name.endswith("num_batches_tracked"):
                fixed[name] = buffer
        return fixed

    def serialise(self, weights: Weights) -> bytes:
        """A safetensors file that the module's `load_state_dict` accepts."""
        values = self.module.state_dict() | self.layout.unflatten(weights)
        tensors = {
            name: values[first].clone(memory_format=torch.contiguous_format)
            for name, first in self._first_names().items()
        }
        return safetensors.torch.save(tensors, {"fedmast_format": str(FORMAT)})  # more keys would come in any order
