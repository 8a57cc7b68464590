"""Compiling each kernel once for all processes."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from pickle import UnpicklingError
from types import FunctionType
from typing import Any

import numba
import numpy as np

from fl.lanes import vectors

_SOURCES = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
_BUILD = hashlib.sha256(repr((_SOURCES, vectors.PROCESSOR, numba.__version__)).encode()).hexdigest()[:16]


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """The type of its first argument's elements must settle the types of all its arguments."""
    compiled: dict[np.dtype, Any] = {}

    def call(*args: Any) -> Any:
        if (dtype := args[0].dtype) not in compiled:
            compiled[dtype] = _compile(function, f"{function.__name__}-{dtype}-{_BUILD}", args)
        return compiled[dtype](*args)

    return call


def _compile(function: Callable[..., Any], name: str, args: tuple[Any, ...]) -> Any:
    # Numba numbers a function's variants without a lock, so unlike nodes that share a folder could swap their code,
    # and it sees no change in other source files. So each variant is cached under a name of its own.
    variant = FunctionType(function.__code__, function.__globals__)
    variant.__qualname__ = name
    signature = tuple(map(numba.typeof, args))
    try:
        dispatcher = numba.njit(variant, error_model="numpy", cache=True)
        try:
            dispatcher.compile(signature)
        except (EOFError, UnpicklingError):
            dispatcher.recompile()  # this empties the damaged cache
            dispatcher.compile(signature)
    except (RuntimeError, OSError):  # no folder can be written, or the disk is full
        return numba.njit([signature], error_model="numpy")(variant)
    dispatcher.disable_compile()
    return dispatcher
