"""Which of torch's published builds serves a card and its driver."""

import re
from collections.abc import Iterable
from importlib.metadata import version
from typing import NamedTuple


class Build(NamedTuple):
    cuda: str
    architectures: tuple[int, ...]
    """The compute capabilities for which it has kernels on x86-64, such as 75 for 7.5."""
    least_driver: int
    """NVIDIA's release number."""

    @property
    def install_command(self) -> str:
        """It keeps the versions. torchvision refuses a torch of another CUDA, and so comes along."""
        tag = "cu" + self.cuda.replace(".", "")
        packages = [f"{name}=={version(name).partition('+')[0]}+{tag}" for name in ("torch", "torchvision")]
        return f"pip install {' '.join(packages)} --index-url https://download.pytorch.org/whl/{tag}"


CUDA_12 = Build("12.6", architectures=(50, 60, 70, 75, 80, 86, 90), least_driver=525)
CUDA_13 = Build("13.0", architectures=(75, 80, 86, 90, 100, 120), least_driver=580)


def _serves(architectures: Iterable[int], capability: int) -> bool:
    """A kernel runs on cards of its own major version, from its minor version up."""
    return any(built // 10 == capability // 10 and built <= capability for built in architectures)


def advice_for_card(capability: int, installed: Iterable[str]) -> str | None:
    """None if the installed build has kernels for it. `installed` is that build's list, with names such as `sm_75`."""
    numbers = re.findall(r"sm_(\d+)", " ".join(installed))
    if not numbers or _serves(map(int, numbers), capability):
        return None
    lack = f"This torch has no kernels for compute capability {capability / 10:.1f}"
    for build in (CUDA_12, CUDA_13):
        if _serves(build.architectures, capability):
            other = f"the build for CUDA {build.cuda} has, and needs driver {build.least_driver} or later"
            return f"{lack}; {other}: {build.install_command}"
    return f"{lack}, and nor have its builds for CUDA {CUDA_12.cuda} and {CUDA_13.cuda}"


def advice_for_driver(message: str) -> str | None:
    """None unless that is torch's error about a driver which is too old. Such a driver does not name the card."""
    found = re.search(r"too old \(found version (\d+)\)", message)
    if not found:
        return None
    major, minor = int(found[1]) // 1000, int(found[1]) % 1000 // 10
    lack = f"the NVIDIA driver is too old, as it only supports CUDA {major}.{minor}"
    if major < 12:
        return (
            f"{lack}. Update it to {CUDA_13.least_driver} or later, "
            f"or to {CUDA_12.least_driver} for torch's CUDA {CUDA_12.cuda} build"
        )
    if major > 12:
        return f"{lack}. Update it, or install the build for CUDA {CUDA_13.cuda}: {CUDA_13.install_command}"
    return (
        f"{lack}. Update it to {CUDA_13.least_driver} or later or, for a card up to compute capability 9.0, "
        f"install the build for CUDA {CUDA_12.cuda}: {CUDA_12.install_command}"
    )
