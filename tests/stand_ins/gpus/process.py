"""The mock GPU as one process sees it."""

import fcntl
import json
import os
import socket
from pathlib import Path
from types import SimpleNamespace

import psutil
import torch

from tests.stand_ins import gpus

MOST_INFERENCE = 40
"""Samples that a small GPU can evaluate at once."""


class MockGpu:
    """Its kind is one of these.

    - `sound`
    - `broken`: every kernel ends in an ECC error.
    - `failing`: the same, but it passes its trial.
    - `exclusive`: it admits one process at a time.
    - `small`: it evaluates few samples at once, and trains only while no other process has a context.
    - `old card`, `old driver`
    """

    def __init__(self):
        host, number = socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
        kinds = json.loads(os.environ["MOCK_GPUS"])
        self.number, self.name = number, f"{host}:{number}"
        self.kind = kinds.get(self.name) or kinds.get(number, "sound")
        self.folder = Path(os.environ["MOCK_GPU_FOLDER"])
        self.context = None
        """A locked file, which the system frees as it would a context: when the process ends."""
        self.sticky_error = {"broken": gpus.ECC, "old card": gpus.NO_KERNEL}.get(self.kind)
        self.synchronisations = 0

    def is_available(self):
        return self.kind != "old driver"

    def init(self):
        if not self.is_available():
            raise RuntimeError(gpus.OLD_DRIVER)

    def get_device_properties(self, device=None):
        major = 7 if self.kind == "old card" else 9
        return SimpleNamespace(name="Mock", uuid=f"mock{self.number}", major=major, minor=0)

    def get_arch_list(self):
        return ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]

    def empty_cache(self):
        pass

    def synchronize(self, device=None):
        self._take_context()
        self.synchronisations += 1
        if self.kind == "failing" and self.synchronisations > 1:
            self.sticky_error = gpus.ECC
        if self.sticky_error:
            raise torch.AcceleratorError(self.sticky_error)

    def _take_context(self):
        if self.context:
            return
        suffix = "only" if self.kind == "exclusive" else os.getpid()
        self.context = _locked(self.folder / f"{self.name}.{suffix}.context")
        asked = {"gpu": self.name, "process": " ".join(psutil.Process().cmdline()), "granted": bool(self.context)}
        with (self.folder / "contexts").open("a") as log:
            log.write(json.dumps(asked) + "\n")
        if not self.context:
            raise torch.AcceleratorError(gpus.BUSY)

    def is_shared(self):
        return sum(_locked(path) is None for path in self.folder.glob(f"{self.name}.*.context")) > 1


def _locked(path):
    """The open file, or None if it is locked already."""
    file = path.open("a")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


gpu = None


def index_out_of_range():
    """For plug-ins. As on CUDA, nothing is raised yet, and the process is spoilt."""
    gpu.sticky_error = gpus.ASSERT


def _limit_memory():
    from fl.training.placed import PlacedNetwork

    logits = PlacedNetwork.logits

    def limited(network, inputs):
        is_training = torch.is_grad_enabled()
        if gpu.is_shared() if is_training else len(inputs) > MOST_INFERENCE:
            raise torch.OutOfMemoryError(gpus.NO_MEMORY)
        return logits(network, inputs)

    PlacedNetwork.logits = limited


def install(devices):
    """`devices` is `fl.training.devices`, which from now on gives the CPU for `cuda`."""
    for name in ("is_available", "init", "get_device_properties", "get_arch_list", "empty_cache", "synchronize"):
        setattr(torch.cuda, name, lambda *args, name=name: getattr(_this_gpu(), name)(*args))
    prepare = devices.prepare

    def prepare_on_cpu(device):
        prepare(device)
        if device == "cuda" and _this_gpu().kind == "small":
            _limit_memory()
        return torch.device("cpu")

    devices.prepare = prepare_on_cpu


def _this_gpu():
    """Made at its first use, when CUDA too would read `CUDA_VISIBLE_DEVICES`."""
    global gpu
    if gpu is None:
        gpu = MockGpu()
    return gpu
