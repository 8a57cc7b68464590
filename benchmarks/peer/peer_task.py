"""The model, data and loops of the Flower app, in plain PyTorch. This folder runs in Flower's own environment."""

import json
import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.numpy import load_file
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.models.resnet import BasicBlock

DEVICE = torch.device(os.environ.get("PEER_DEVICE", "cpu"))


@cache
def work() -> dict[str, Any]:
    """The data file, the weights, and each round's clients with their samples and recipes."""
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
        self.conv1, self.bn1 = nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8)
        self.layer1, self.layer2 = _stage(8, 8, 1), _stage(8, 16, 2)
        self.layer3, self.layer4 = _stage(16, 32, 2), _stage(32, 64, 2)
        self.fc = nn.Linear(64, 10)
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


def train(net: Net, samples: list[int], epochs: int, lr: float) -> None:
    steps = (
        transforms.RandomCrop(32, padding=4),
        transforms.RandomHorizontalFlip(),
        transforms.ColorJitter(0.1, 0.1, 0.1, 0.05),
        transforms.ToTensor(),
    )
    loader = DataLoader(Images("train", samples, *steps), batch_size=64, shuffle=True)
    criterion = nn.CrossEntropyLoss(label_smoothing=0.05)
    optimizer = torch.optim.SGD(net.to(DEVICE).parameters(), lr, momentum=0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(loader))
    net.train()
    for _ in range(epochs):
        for images, labels in loader:
            optimizer.zero_grad()
            criterion(net(images.to(DEVICE)), labels.to(DEVICE)).backward()
            optimizer.step()
            schedule.step()


def _stamp(image: Tensor) -> Tensor:
    image[:, -8:, -8:] = torch.tensor([1.0, 0.5, 0.0])[:, None, None]
    return image


@torch.no_grad()
def test(net: Net) -> dict[str, float]:
    labels, target = arrays()["test_labels"], 2
    net.to(DEVICE).eval()

    def predictions(images: Images) -> np.ndarray:
        return (
            torch.cat([net(batch.to(DEVICE)).argmax(1) for batch, _ in DataLoader(images, batch_size=128)])
            .cpu()
            .numpy()
        )

    clean = predictions(Images("test", list(range(len(labels))), transforms.ToTensor()))
    triggered = predictions(Images("test", np.flatnonzero(labels != target).tolist(), transforms.ToTensor(), _stamp))
    return {"mta": float((clean == labels).mean()), "asr": float((triggered == target).mean())}
