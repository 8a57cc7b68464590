"""Mock GPUs for whole commands. They compute on the CPU, and fail in the words of torch and CUDA."""

import json
import os
from pathlib import Path

ADVICE = "\nCUDA kernel errors might be asynchronously reported at some other API call.\n"
BUSY = f"CUDA error: CUDA-capable device(s) is/are busy or unavailable{ADVICE}"
ECC = f"CUDA error: uncorrectable ECC error encountered{ADVICE}"
NO_KERNEL = f"CUDA error: no kernel image is available for execution on the device{ADVICE}"
ASSERT = f"CUDA error: device-side assert triggered{ADVICE}"
ILLEGAL_ADDRESS = f"CUDA error: an illegal memory access was encountered{ADVICE}"
NO_MEMORY_FOR_CONTEXT = f"CUDA error: out of memory{ADVICE}"
NO_MEMORY = "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 15.77 GiB"
NO_CUBLAS = "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040). Please update your GPU driver"


def mocked(folder, kinds):
    """The variables with which a command, and all that it starts, has those GPUs.

    `kinds` is by a GPU's number, or by `HOST:NUMBER`, and `process.MockGpu` lists them. Other GPUs are sound.
    """
    here = Path(__file__).parent
    return {
        "PYTHONPATH": os.pathsep.join([str(here / "site"), str(here.parents[2])]),
        "MOCK_GPUS": json.dumps(kinds),
        "MOCK_GPU_FOLDER": str(folder),
    }


def contexts(folder):
    """For each context that was asked for: the `gpu`, the `process` by its title, and whether it was `granted`."""
    return [json.loads(line) for line in (folder / "contexts").read_text().splitlines()]
