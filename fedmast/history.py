"""What clean rounds look like: statistics, signature and baseline update, in memory and on disk."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from fedmast import robust
from fedmast.columns import BANK, FEATURES, SIGNATURE, at
from fl.errors import DamagedFileError, InputError
from fl.files import FORMAT, read_json, versioned_json

FILE = "history.json"
"""What a recorded history is called in its folder."""
LEAST_ADMITTED = 10
"""Updates behind any statistics."""
_LEAST_FINITE = 5
"""Values behind one feature's statistics."""


def _statistics(values: np.ndarray, least_mad: float, least_features: int) -> np.ndarray | None:
    """Medians and MADs, `[2, BANK]`, with NaN for a feature that is not usable. None if too few are."""
    medians = robust.median(values)
    mads = robust.mad(values)
    usable = (np.isfinite(values).sum(0) >= _LEAST_FINITE) & (mads >= least_mad)
    if len(values) < LEAST_ADMITTED or usable.sum() < least_features:
        return None
    return np.where(usable, [medians, mads], np.nan)


def moving_average(old: np.ndarray | None, new: np.ndarray) -> np.ndarray:
    """That of the signature and of the baseline update. The first value starts it."""
    if old is None:
        return new
    return 0.8 * old + 0.2 * new


@dataclass
class History:
    raw: np.ndarray | None = None
    """Medians and MADs of the bank's values, `[2, BANK]`, with NaN for a feature that has none."""
    z: np.ndarray | None = None
    """The same of the bank's z-scores."""
    signature: np.ndarray | None = None
    """The moving average of admitted updates' stage norms, `[SIGNATURE]`."""
    signature_rounds: int = 0
    baseline: np.ndarray | None = None
    """The moving average of the global updates of rounds without events, `[parameters]`."""
    frozen: bool = False
    """Whether `raw` and `z` stay as they are."""
    admitted: list[dict[str, Any]] = field(default_factory=list)
    """The recent rounds behind rolling statistics."""
    clean: np.ndarray | None = None
    """The features of every update of the attack-free rounds, on which `fedmast-plus` calibrates."""
    clean_clients: list[str] = field(default_factory=list)
    """Who sent each row of `clean`."""

    def note_clean(self, clients: list[str], table: np.ndarray) -> None:
        self.clean = table if self.clean is None else np.concatenate([self.clean, table])
        self.clean_clients = self.clean_clients + clients

    def rename_clean_clients(self, renamed: Callable[[int], int]) -> None:
        """For a run in which clients go by other ids than their numbers."""
        self.clean_clients = [
            str(renamed(int(client))) if client.isdecimal() else client for client in self.clean_clients
        ]

    def admit(self, round: int, table: np.ndarray, z: np.ndarray, window: int) -> None:
        """Learn from the trusted rows of a round without events."""
        self.signature = moving_average(self.signature, table[:, at(SIGNATURE)].mean(0))
        self.signature_rounds += 1
        if self.frozen:
            return
        newest = {"round": round, "raw": table[:, : len(BANK)], "z": z[:, : len(BANK)]}
        recent = [entry for entry in self.admitted if entry["round"] > round - window]
        self.admitted = [*recent, newest]
        admitted_raw = np.concatenate([entry["raw"] for entry in self.admitted])
        admitted_z = np.concatenate([entry["z"] for entry in self.admitted])
        self.raw = _statistics(admitted_raw, least_mad=1e-9, least_features=7)
        self.z = _statistics(admitted_z, least_mad=0.1, least_features=11)


def files(name: str, history: History, made_for: dict[str, Any], baseline: dict[str, np.ndarray]) -> dict[str, bytes]:
    """The contents of the JSON file `name`, and of the baseline's file beside it, by file name."""
    assert history.raw is not None and history.z is not None and history.signature is not None
    content = {
        "made_for": made_for,
        "raw": _by_feature(history.raw),
        "z": _by_feature(history.z),
        "signature": history.signature.tolist(),
        "signature_rounds": history.signature_rounds,
    }
    if history.clean is not None:
        with_nulls = np.where(np.isnan(history.clean), None, history.clean)  # type: ignore[call-overload]
        content["clean"] = {"client": history.clean_clients, **dict(zip(FEATURES, with_nulls.T.tolist(), strict=True))}
    arrays = {parameter: np.array(array, order="C") for parameter, array in baseline.items()}
    return {
        Path(name).with_suffix(".safetensors").name: safetensors.numpy.save(arrays, {"format": str(FORMAT)}),
        name: versioned_json(content),
    }


def _by_feature(statistics: np.ndarray) -> dict[str, list[float]]:
    """`[median, MAD]` for each feature that has them, as in the file."""
    return {name: pair for name, pair in zip(BANK, statistics.T.tolist(), strict=True) if not np.isnan(pair[0])}


def _as_statistics(by_feature: dict[str, list[float]]) -> np.ndarray:
    """The reverse of `_by_feature`."""
    pairs = [by_feature.get(name, [np.nan, np.nan]) for name in BANK]
    statistics = np.array(pairs, float).reshape(len(BANK), 2).T
    mads = statistics[1]
    if by_feature.keys() - BANK or (mads <= 0).any():
        raise ValueError("its statistics must give features of the bank a median and a positive MAD")
    return statistics


def read(path: Path) -> History:
    """A frozen history, without its baseline."""
    content = read_json(path)
    try:
        history = History(
            signature=np.array(content["signature"], float).reshape(len(SIGNATURE)),
            signature_rounds=int(content["signature_rounds"]),
            raw=_as_statistics(content["raw"]),
            z=_as_statistics(content["z"]),
            frozen=True,
        )
        clean = content.get("clean")
        if clean:
            table = np.array([clean[name] for name in FEATURES], float).T
            clients = [str(client) for client in clean["client"]]
            history.note_clean(clients, table.reshape(len(clients), len(FEATURES)))
    except (KeyError, ValueError, TypeError, AttributeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise DamagedFileError(f"{path} is not a FedMAST history: {cause}") from None
    return history


def read_baseline(path: Path) -> dict[str, np.ndarray]:
    """The baseline update by parameter, from the file beside the history's JSON file."""
    sidecar = path.with_suffix(".safetensors")
    try:
        return safetensors.numpy.load_file(sidecar)
    except (SafetensorError, FileNotFoundError) as error:
        raise DamagedFileError(f"the history's baseline update, {sidecar}, is missing or damaged: {error}") from None


def check_made_for(path: Path, expected: dict[str, Any]) -> None:
    """Raises `InputError` unless the history was made for what `expected` describes."""
    made_for = read_json(path).get("made_for")
    if not isinstance(made_for, dict):
        raise InputError(f"{path} does not say which model and data it was made for, so only `replay` takes it")
    for key, value in expected.items():
        stored = made_for.get(key)
        if not _agrees(stored, value):
            raise InputError(f"{path} was made for another {key}: {stored}, not {value}")


def _agrees(stored: Any, expected: Any) -> bool:
    if stored and isinstance(stored, dict) and isinstance(expected, dict):
        # A setting that a later release has added to the model is not in the file, and is no difference.
        return stored.items() <= expected.items()
    return stored == expected
