"""Compiling each kernel once for all processes."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np

from fl.files import file_digest, write_bytes
from fl.vision.lanes import vectors

_SOURCES = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
_BUILD = hashlib.sha256(repr((_SOURCES, vectors.PROCESSOR, numba.__version__)).encode()).hexdigest()[:16]


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """The type of its first argument's elements must settle the types of all its arguments."""
    compiled: dict[np.dtype, Any] = {}

    def call(*args: Any) -> Any:
        dtype = args[0].dtype
        if dtype not in compiled:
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
        seal = _Seal(Path(dispatcher.stats.cache_path), name)
        if not seal.holds():
            seal.remove_files()
        dispatcher.compile(signature)
        if dispatcher.stats.cache_misses:
            seal.renew()
    except (RuntimeError, OSError):  # no folder can be written, or the disk is full
        return numba.njit([signature], error_model="numpy")(variant)
    dispatcher.disable_compile()
    return dispatcher


class _Seal:
    """The digests of one variant's cache files. Numba has no checksum, and would run damaged machine code."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._name = folder, name
        self._path = folder / f"{name}.digests"

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob(f"*.{self._name}-*.nb[ic]"))

    def _digests(self) -> bytes:
        return " ".join(file_digest(path) for path in self._files()).encode()

    def holds(self) -> bool:
        return self._path.exists() and self._path.read_bytes() == self._digests()

    def remove_files(self) -> None:
        for path in self._files():
            path.unlink(missing_ok=True)

    def renew(self) -> None:
        write_bytes(self._path, self._digests())
