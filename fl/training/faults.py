"""Telling a GPU's errors apart by their words.

The class says too little: cuDNN's and cuBLAS's errors are plain `RuntimeError`s, and a plug-in may wrap any of them.
"""

from typing import Literal

Fault = Literal["hardware", "unsupported", "busy", "memory", "unclear"]
"""An `unclear` one, such as a device-side assert or an illegal address, may come of the code or of the GPU."""

_WORDS: dict[Fault, tuple[str, ...]] = {
    "hardware": ("uncorrectable ECC error", "uncorrectable NVLink error", "over nvlink or a hardware error"),
    "unsupported": ("no kernel image is available",),
    "busy": ("busy or unavailable",),
    "memory": (
        "CUDA out of memory",  # torch's allocator
        "CUDA error: out of memory",  # making a context, or loading a kernel
        "CUDA driver error: out of memory",
        "NVML_SUCCESS == r INTERNAL ASSERT FAILED",  # an older torch's allocator, on a MIG slice
        # These have other causes too. Taken for a lack of memory, those cost a few tries; the reverse costs a run.
        "_STATUS_ALLOC_FAILED",
        "CUBLAS_STATUS_NOT_INITIALIZED",
        "CUDNN_STATUS_NOT_INITIALIZED",
        "CUDNN_STATUS_INTERNAL_ERROR",
        "unable to find an engine to execute this computation",  # torch swallows each engine's lack of memory
    ),
    "unclear": ("CUDA error", "CUDA driver error", "cuDNN error", "cuDNN Frontend error", "cuFFT error", "cusolver"),
}
"""The first that matches counts."""


def fault_in(message: str) -> Fault | None:
    """None if the error with that message has nothing to do with a GPU."""
    for fault, phrases in _WORDS.items():
        if any(phrase in message for phrase in phrases):
            return fault
    return None


def gist(message: str) -> str:
    """Its first line. torch follows a CUDA error with several of general advice."""
    return message.strip().partition("\n")[0].rstrip(". ")
