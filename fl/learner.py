"""The one training loop, and evaluation, on whichever device holds the data."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from fl.data.cache import Dataset, Split
from fl.images import Patch, to_pixels
from fl.layers import avoid_strided_shortcuts, lanes_for
from fl.model import Network
from fl.randomness import Stream
from fl.recipes import Recipe
from fl.weights import Weights

Precision = Literal["fp32", "bf16"]
LEAST_VALUES = 8
"""The values that each channel of a BatchNorm layer needs in a batch.

One value has no variance, and that of a few can be so near zero that a single step wrecks the model. So a last
batch that is too short reaches back into the one before it, and a client with too few samples altogether trains
with the running statistics. It takes a tiny feature map: at 32x32, one image gives ResNet-18 at least 16.
"""


class Tally(NamedTuple):
    """Counts over some images. Those of several parts of a split add up."""

    images: float
    correct: float
    loss: float
    triggered: float
    """Images whose true class is not the target."""
    fooled: float


class Learner:
    """A network and a data set that stay on one device. No result depends on an earlier call."""

    def __init__(self, network: Network, data: Dataset, device: torch.device, precision: Precision = "fp32") -> None:
        self.network, self.layout, self.device = network, network.layout, device
        self.data = data.to(device)
        self.labels = data.train.labels.numpy()
        self.module = network.module.to(device)
        self._bf16 = precision == "bf16"
        self._mean, self._std = (
            torch.tensor(values, device=device)[:, None, None]
            for values in (data.description.mean, data.description.std)
        )
        # The module's tensors become views of two flat vectors, so that a step of SGD is three operations.
        self._weights = Weights(
            *(torch.zeros(p.size, device=device) for p in (self.layout.params, self.layout.buffers))
        )
        tensors = dict(self.module.named_parameters()) | dict(self.module.named_buffers())
        for name, view in self.layout.unflatten(self._weights).items():
            tensors[name].data = view
        self._params = [tensors[name] for name in self.layout.params.shapes]
        self._counters = [b for b in self.module.buffers() if not b.is_floating_point()]
        self._initial_counters = [counter.clone() for counter in self._counters]
        self._gradient = torch.zeros_like(self._weights.params)
        self._gradient_views = list(self.layout.params.views(self._gradient).values())
        if device.type == "cpu":
            avoid_strided_shortcuts(self.module)
        self.lanes = lanes_for(network, device, torch.bfloat16 if self._bf16 else torch.float32)
        """None leaves every layer to torch's own kernels."""
        self._least_batch = self._smallest_batch()

    @property
    def _at_once(self) -> int:
        """Images in a batch of inference. On a CPU, its activations should stay in the cache, and lanes be full."""
        if self.device.type == "cuda":
            return 2000
        pixels = math.prod(self.network.shape[1:])
        return 32 * max(1, 2048 // pixels) if self.lanes else max(8, 256_000 // pixels)

    def _load(self, weights: Weights) -> None:
        torch._foreach_copy_([*self._weights, *self._counters], [*weights, *self._initial_counters])

    def _load_for_inference(self, weights: Weights) -> None:
        self._load(weights)
        self._set_training(False)

    def _logits(self, pixels: Tensor, tensors: dict[str, Tensor] | None = None) -> Tensor:
        """`tensors`, if given, stand in for the module's, on torch's own kernels."""
        normalised = (pixels - self._mean) / self._std
        lanes = self.lanes if self.lanes and tensors is None and self.lanes.suit(normalised) else None
        x = lanes.pack(normalised) if lanes else normalised.contiguous(memory_format=torch.channels_last)
        with torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False) if self._bf16 else nullcontext():
            return (self.module(x) if tensors is None else functional_call(self.module, tensors, (x,))).float()

    def _smallest_batch(self) -> int:
        sizes = [1]

        def note(layer: nn.Module, inputs: tuple[Tensor]) -> None:
            sizes.append(-(-LEAST_VALUES // inputs[0][0, 0].numel()))

        layers = [layer for layer in self.module.modules() if isinstance(layer, nn.modules.batchnorm._BatchNorm)]
        hooks = [layer.register_forward_pre_hook(note) for layer in layers]
        with torch.no_grad():
            self.module.train()
            self._logits(torch.zeros(2, *self.network.shape, device=self.device))
        for hook in hooks:
            hook.remove()
        return max(sizes)

    def _set_training(self, training: bool) -> None:
        if self.module.training != training:
            self.module.train(training)

    def batches(
        self, samples: np.ndarray, recipe: Recipe, stream: Stream, jitter: bool = True
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """One epoch of pixels and labels: shuffled, augmented, then poisoned."""
        augmentation = self.data.description.augmentation
        if not jitter:
            augmentation = replace(augmentation, jitter=0, hue=0)
        rng = stream.rng()
        order = torch.from_numpy(rng.permutation(samples)).to(self.device)
        draws = augmentation.draw(len(samples), rng).to(self.device)
        patch = recipe.patch.to(self.device) if recipe.patch and recipe.poison else None
        poisoned = max(1, round(recipe.poison * recipe.batch_size))
        latest = max(0, len(samples) - min(self._least_batch, recipe.batch_size))
        for first in range(0, len(samples), recipe.batch_size):
            part = slice(min(first, latest), first + recipe.batch_size)
            batch, draw = order[part], draws[part]
            pixels = augmentation.apply(self.data.train.images.index_select(0, batch), draw)
            labels = self.data.train.labels[batch]
            if patch:
                pixels[:poisoned] = patch.stamp(pixels[:poisoned])
                if recipe.relabel:
                    labels[:poisoned] = patch.target
            yield pixels, labels

    def _backward(self, pixels: Tensor, labels: Tensor, recipe: Recipe, origin: Tensor) -> Tensor:
        self._set_training(not recipe.fixed_statistics and len(labels) >= min(self._least_batch, recipe.batch_size))
        loss = F.cross_entropy(self._logits(pixels), labels, label_smoothing=recipe.label_smoothing)
        update = []
        if recipe.loss:
            update = [(self._weights.params - origin).requires_grad_()]
            loss = recipe.loss(loss, update[0])
        gradients = torch.autograd.grad(loss, self._params + update, materialize_grads=True)
        torch._foreach_copy_(self._gradient_views, gradients[: len(self._params)])
        return self._gradient.add_(gradients[-1]) if update else self._gradient

    def train(
        self,
        start: Weights,
        samples: np.ndarray,
        recipe: Recipe,
        stream: Stream,
        *,
        jitter: bool = True,
        only: tuple[int, Tensor] | None = None,
    ) -> Weights:
        """Train on those samples of the training split. The step loop reads nothing back from the device.

        `only` runs one epoch of a longer training: its number, and the momentum, which is updated in place.
        """
        self._load(start)
        params, origin = self._weights.params, self._weights.params.clone()
        velocity = only[1] if only else torch.zeros_like(params)
        steps, per_epoch = recipe.steps(len(samples)), -(-len(samples) // recipe.batch_size)
        for epoch in [only[0]] if only else range(recipe.epochs):
            stream.sub("model", epoch).seed_torch(self.device)
            batches = self.batches(samples, recipe, stream.sub("epoch", epoch), jitter)
            for step, (pixels, labels) in zip(range(epoch * per_epoch, steps), batches, strict=False):
                gradient = self._backward(pixels, labels, recipe, origin)
                if recipe.clip_gradient:
                    gradient.mul_((recipe.clip_gradient / (gradient.norm() + 1e-6)).clamp_(max=1))
                if recipe.weight_decay:
                    gradient.add_(params, alpha=recipe.weight_decay)
                if recipe.mask is not None:
                    gradient.mul_(recipe.mask)
                torch.add(gradient, velocity, alpha=recipe.momentum, out=velocity)
                decay = (1 + math.cos(math.pi * step / steps)) / 2 if recipe.cosine else 1
                params.sub_(velocity, alpha=recipe.lr * decay)
            if recipe.project:
                torch.add(origin, recipe.project(params - origin), out=params)
            if not recipe.keep_momentum:
                velocity.zero_()
        return Weights(params.clone(), self._weights.buffers.clone())

    def gradient(self, weights: Weights, pixels: Tensor, labels: Tensor) -> Tensor:
        """The flat gradient of the cross-entropy on one batch."""
        self._load(weights)
        return self._backward(pixels, labels, Recipe(1, 0, max(2, len(labels))), self._weights.params).clone()

    def predict(self, weights: Weights, pixels: Tensor) -> Tensor:
        """Logits, with fixed statistics. They have gradients with respect to `pixels` if that asks for them."""
        self._load_for_inference(weights)
        with torch.set_grad_enabled(pixels.requires_grad):
            # A graph may be used after other weights are loaded, so it gets its own.
            own = Weights(*map(torch.clone, self._weights)) if pixels.requires_grad else None
            return self._logits(pixels, own and self.layout.unflatten(own))

    def pixel_gradient(self, weights: Weights, pixels: Tensor, labels: Tensor) -> Tensor:
        """That of the cross-entropy, with fixed statistics. It is faster than one through `predict`."""
        self._load_for_inference(weights)
        pixels = pixels.detach().requires_grad_()
        try:
            for param in self._params:
                param.requires_grad = False
            return torch.autograd.grad(F.cross_entropy(self._logits(pixels), labels), pixels)[0]
        finally:
            for param in self._params:
                param.requires_grad = True

    @torch.no_grad()
    def respond(self, weights: Weights, stream: Stream, count: int) -> Tensor:
        """Logits on that many images of uniform noise, which need no data."""
        noise = torch.from_numpy(stream.rng().random((count, *self.network.shape), np.float32)).to(self.device)
        self._load_for_inference(weights)
        return torch.cat([self._logits(part) for part in noise.split(self._at_once)])

    @torch.no_grad()
    def _classify(self, images: Tensor, patch: Patch | None) -> Tensor:
        parts = (to_pixels(part) for part in images.split(self._at_once))
        return torch.cat([self._logits(patch.stamp(part) if patch else part) for part in parts])

    def _fooled(self, split: Split, patch: Patch) -> tuple[int, float]:
        others = split.images.index_select(0, (split.labels != patch.target).nonzero()[:, 0])
        if not len(others):
            return 0, 0
        return len(others), (self._classify(others, patch.to(self.device)).argmax(1) == patch.target).sum().item()

    def evaluate(self, weights: Weights, part: slice, patch: Patch) -> Tally:
        """Counts for MTA, loss and ASR over a part of the test split."""
        self._load_for_inference(weights)
        split = Split(self.data.test.images[part], self.data.test.labels[part])
        logits = self._classify(split.images, None)
        correct = (logits.argmax(1) == split.labels).sum().item()
        loss = F.cross_entropy(logits, split.labels, reduction="sum").item()
        return Tally(len(logits), correct, loss, *self._fooled(split, patch))

    def success(self, weights: Weights, samples: np.ndarray, patch: Patch) -> float:
        """The share of these training samples, less those of the target class, that the trigger turns."""
        self._load_for_inference(weights)
        chosen = torch.from_numpy(samples).to(self.device)
        count, fooled = self._fooled(Split(self.data.train.images[chosen], self.data.train.labels[chosen]), patch)
        return fooled / max(count, 1)
