"""Measuring as on a CPU that has AVX2 and nothing later."""

import os
import sys

import torch

from fl.training.devices import cpu_has_bf16
from fl.training.placed import Precision

AVX2_ALONE = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
}
"""Every process that a benchmark starts inherits these, the peers' too."""


def _is_limited() -> bool:
    return AVX2_ALONE.items() <= os.environ.items()


def limit_to_avx2() -> None:
    """Start this command anew with those variables, since some libraries read them as they are imported."""
    if not _is_limited():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | AVX2_ALONE)


def in_use() -> str:
    return torch.backends.cpu.get_cpu_capability()


def precisions(device: str) -> list[Precision]:
    """Those for which the device has instructions."""
    if device == "cpu" and (_is_limited() or not cpu_has_bf16()):
        return ["fp32"]
    return ["fp32", "bf16"]
