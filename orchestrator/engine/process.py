"""Making a process fit to compute."""

import ctypes
import platform

import torch
from threadpoolctl import threadpool_limits

from fl.errors import InputError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def prepare(device: str) -> torch.device:
    """One thread, since sums over more depend on their count; and real fp32 on a GPU."""
    torch.set_num_threads(1)
    threadpool_limits(1, "blas")
    if platform.libc_ver()[0] == "glibc":
        # By default glibc hands each freed activation back to the kernel, and pays page faults for the next.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)
    if device == "cuda":
        require_cuda()
        torch.backends.cudnn.allow_tf32 = False
    return torch.device(device)


def require_cuda() -> None:
    if not torch.cuda.is_available():
        raise InputError(
            f"a GPU is allocated or asked for, but torch {torch.__version__} cannot use one here; "
            "fix the driver or the torch build, or use --device cpu"
        )
