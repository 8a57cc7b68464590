"""Keeping the features fast in a process that is not a run's, without touching any setting of the whole process.

A run has one thread. Elsewhere torch and NumPy's BLAS each have a thread for every core, and each one's idle threads
spin while the other's work. The features would change between the two hundreds of times an update. And
if other processes use the cores, threads wait for each other at every one of the many short steps.
"""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch
from threadpoolctl import ThreadpoolController


@cache
def _libraries(user_api: str) -> ThreadpoolController:
    return ThreadpoolController().select(user_api=user_api)


def numpy_has_threads() -> bool:
    """Whether its BLAS has more than one. A BLAS that is loaded after a run has limited NumPy's does not count."""
    counts = [library.get_num_threads() for library in _libraries("blas").lib_controllers]
    return min(counts, default=1) > 1


def one_thread() -> AbstractContextManager[object]:
    """Within it, torch works in the calling thread alone. OpenMP keeps that limit for each thread."""
    if torch.get_num_threads() == 1:
        return nullcontext()
    return _libraries("openmp").limit(limits=1)
