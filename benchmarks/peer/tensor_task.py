"""The task with its data held as tensors, for the peers that are tuned for speed.

They get fedmast's own batched augmentation, and tensors that lie channels-last, which torch's CPU kernels prefer.
"""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np
import peer_task as task
import torch
from safetensors.torch import load_file
from torch import Tensor

from fl.vision.augmentation import Augmentation, to_pixels


def first_net() -> task.Net:
    net = task.Net()
    net.load_state_dict(load_file(task.work()["weights"]))
    return net.to(memory_format=torch.channels_last)


def evaluation_batch() -> int:
    """Images whose first feature maps take 4 MiB, or at least 32. At width 8 it is the fastest from 32 to 512."""
    return max(32, 1024 // task.work()["width"])


def _split(name: str) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(task.arrays()[f"{name}_images"]), torch.from_numpy(task.arrays()[f"{name}_labels"]).long()


def _normalised(pixels: Tensor) -> Tensor:
    mean, std = (torch.tensor(task.work()[name])[:, None, None] for name in ("mean", "std"))
    return pixels.sub_(mean).div_(std).contiguous(memory_format=torch.channels_last)


class Batches:
    """One client's, shuffled and augmented anew in each epoch."""

    def __init__(self, samples: list[int]) -> None:
        self._samples, self._rng = samples, np.random.default_rng()
        self._augmentation = Augmentation(**task.work()["augmentation"])

    def __len__(self) -> int:
        return math.ceil(len(self._samples) / task.BATCH)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        images, labels = _split("train")
        for chosen in torch.from_numpy(self._rng.permutation(self._samples)).split(task.BATCH):
            draws = self._augmentation.draw(len(chosen), self._rng)
            yield _normalised(self._augmentation.apply(images.index_select(0, chosen), draws)), labels[chosen]


@cache
def test_sets() -> dict[str, tuple[Tensor, Tensor]]:
    """For each measure, the inputs and the answers that count. They are stamped and normalised once for all rounds."""
    images, labels = _split("test")
    triggered = task.stamp(to_pixels(images[labels != task.TARGET]))
    return {
        "mta": (_normalised(to_pixels(images)), labels),
        "asr": (_normalised(triggered), torch.full((len(triggered),), task.TARGET)),
    }


@torch.inference_mode()
def count_hits(net: task.Net, inputs: Tensor, answers: Tensor) -> int:
    return int((net(inputs).argmax(1) == answers).sum())


def cost(job: task.Job) -> int:
    return job["epochs"] * len(job["samples"])
