"""The model, data and loops that the peers share, in plain PyTorch. This folder runs in each peer's own environment."""

import json
import os
import time
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import torch
from PIL import Image
from safetensors.numpy import load_file
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.models.resnet import BasicBlock

DEVICE = torch.device(os.environ.get("PEER_DEVICE", "cpu"))
BATCH, TARGET = 64, 2


class Job(TypedDict):
    """One client's training in one round."""

    samples: list[int]
    epochs: int
    lr: float


@cache
def work() -> dict[str, Any]:
    """The data file, the weights and each round's jobs, from `work_of` in `benchmarks/peers.py`."""
    return json.loads(Path(os.environ["PEER_WORK"]).read_text())


@cache
def arrays() -> dict[str, np.ndarray]:
    """Decoded once and kept, which is kinder than the tutorial's decoding of every image in every epoch."""
    return load_file(work()["data"])


def _stage(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))
    return nn.Sequential(
        BasicBlock(inputs, outputs, stride, shortcut if stride > 1 else None), BasicBlock(outputs, outputs)
    )


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        width = work()["width"]
        self.conv1, self.bn1 = nn.Conv2d(3, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)
        self.layer1, self.layer2 = _stage(width, width, 1), _stage(width, 2 * width, 2)
        self.layer3, self.layer4 = _stage(2 * width, 4 * width, 2), _stage(4 * width, 8 * width, 2)
        self.fc = nn.Linear(8 * width, 10)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = 0.05

    def forward(self, x: Tensor) -> Tensor:
        x = self.layer4(self.layer3(self.layer2(self.layer1(self.bn1(self.conv1(x)).relu()))))
        return self.fc(x.mean((2, 3)))


class Images(Dataset):
    def __init__(self, split: str, indices: list[int], *steps: Any) -> None:
        self.images, self.labels, self.indices = arrays()[f"{split}_images"], arrays()[f"{split}_labels"], indices
        self.transform = transforms.Compose([*steps, transforms.Normalize(work()["mean"], work()["std"])])

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, item: int) -> tuple[Tensor, int]:
        index = self.indices[item]
        return self.transform(Image.fromarray(self.images[index])), int(self.labels[index])


def loader(samples: list[int]) -> DataLoader:
    """A client's batches, image by image, as in Flower's tutorial."""
    steps = (
        transforms.RandomCrop(32, padding=4),
        transforms.RandomHorizontalFlip(),
        transforms.ColorJitter(0.1, 0.1, 0.1, 0.05),
        transforms.ToTensor(),
    )
    return DataLoader(Images("train", samples, *steps), batch_size=BATCH, shuffle=True)


def loss(logits: Tensor, labels: Tensor) -> Tensor:
    return nn.functional.cross_entropy(logits, labels, label_smoothing=0.05)


def sgd(parameters: Iterable[Tensor], lr: float, steps: int) -> torch.optim.SGD:
    """Its rate decays to zero over that many steps."""
    optimizer = torch.optim.SGD(parameters, lr, momentum=0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    optimizer.register_step_post_hook(lambda *_: schedule.step())
    return optimizer


def train(net: Net, batches: Any, epochs: int, lr: float) -> None:
    """`batches` has a length, and gives an epoch's images and labels each time that it is gone through."""
    optimizer = sgd(net.to(DEVICE).parameters(), lr, epochs * len(batches))
    net.train()
    for _ in range(epochs):
        for images, labels in batches:
            optimizer.zero_grad()
            loss(net(images.to(DEVICE)), labels.to(DEVICE)).backward()
            optimizer.step()


def stamp(pixels: Tensor) -> Tensor:
    """An image or a batch, in place."""
    pixels[..., -8:, -8:] = torch.tensor([1.0, 0.5, 0.0])[:, None, None]
    return pixels


@torch.no_grad()
def test(net: Net) -> dict[str, float]:
    labels = arrays()["test_labels"]
    net.to(DEVICE).eval()

    def predictions(images: Images) -> np.ndarray:
        return (
            torch.cat([net(batch.to(DEVICE)).argmax(1) for batch, _ in DataLoader(images, batch_size=128)])
            .cpu()
            .numpy()
        )

    clean = predictions(Images("test", list(range(len(labels))), transforms.ToTensor()))
    triggered = predictions(Images("test", np.flatnonzero(labels != TARGET).tolist(), transforms.ToTensor(), stamp))
    return {"mta": float((clean == labels).mean()), "asr": float((triggered == TARGET).mean())}


class Record:
    """Each round's seconds and measures."""

    def __init__(self) -> None:
        self._rows: list[dict[str, Any]] = []
        self._last_end = time.perf_counter()

    def end_round(self, round: int, measures: dict[str, float]) -> None:
        now = time.perf_counter()
        self._rows.append({"round": round, "seconds": now - self._last_end, **measures})
        self._last_end = now

    def print(self) -> None:
        """As JSON, on a line of its own."""
        print(f"\n{json.dumps(self._rows)}", flush=True)
