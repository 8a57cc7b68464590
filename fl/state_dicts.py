"""Reading a state dict as people save one."""

import pickle
from collections.abc import Collection, Mapping
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from fl.errors import DamagedFileError, InputError

_TORCH_SIGNATURES = (b"PK\x03\x04", b"\x80\x02\x8a\x0a")
"""How a file of `torch.save` begins: as a zip archive or, in its older form, as a pickled magic number."""
_WRAPPERS = ("module.", "_orig_mod.", "model.")
"""What `DataParallel`, `torch.compile` and training frameworks put before every name."""


def read_state_dict(path: Path, expected_names: Collection[str]) -> dict[str, Tensor]:
    """The tensors of a safetensors or `torch.save` file, without the prefixes that wrappers have added."""
    with path.open("rb") as file:
        saved_by_torch = file.read(4) in _TORCH_SIGNATURES
    tensors = _read_torch_file(path) if saved_by_torch else _read_safetensors(path)
    while not any(name in expected_names for name in tensors):
        shared = [prefix for prefix in _WRAPPERS if tensors and all(name.startswith(prefix) for name in tensors)]
        if not shared:
            break
        tensors = {name.removeprefix(shared[0]): tensor for name, tensor in tensors.items()}
    return tensors


def _read_safetensors(path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load_file(path)
    except SafetensorError as error:
        raise DamagedFileError(f"{path} is damaged, or is no safetensors or torch file: {error}") from None


def _read_torch_file(path: Path) -> dict[str, Tensor]:
    try:
        with path.open("rb") as file:  # given a path, torch would go by its suffix
            content = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} holds objects other than tensors, which could run code when loaded: "
            "save `model.state_dict()` alone"
        ) from None
    except (RuntimeError, EOFError, OSError, ValueError) as error:
        cause = str(error).partition(". ")[0] or "it ends too soon"
        raise DamagedFileError(f"{path} is damaged, or is no state dict: {cause}") from None
    if _is_state_dict(content):
        return dict(content)
    # A training checkpoint keeps the state dict beside the optimiser's state and the epoch.
    inner = [key for key, value in content.items() if _is_state_dict(value)] if isinstance(content, Mapping) else []
    if not inner:
        raise InputError(f"{path} holds no state dict: save `model.state_dict()`")
    if len(inner) > 1:
        raise InputError(f"{path} holds several state dicts ({', '.join(map(str, inner))}): save the one to use alone")
    return dict(content[inner[0]])


def _is_state_dict(content: object) -> bool:
    if not isinstance(content, Mapping) or not content:
        return False
    return all(isinstance(name, str) and isinstance(value, Tensor) for name, value in content.items())
