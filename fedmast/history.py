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


def _statistics(values: np.ndarray, least_mad: float, least_features: int) -> np.ndarray | None:
    centre, spread = robust.median(values), robust.mad(values)
    usable = (np.isfinite(values).sum(0) >= 5) & (spread >= least_mad)
    if len(values) < LEAST_ADMITTED or usable.sum() < least_features:
        return None
    return np.where(usable, [centre, spread], np.nan)


def moving_average(old: np.ndarray | None, new: np.ndarray) -> np.ndarray:
    return new if old is None else 0.8 * old + 0.2 * new


@dataclass
class History:
    raw: np.ndarray | None = None
    """Medians and MADs of the bank's values, `[2, BANK]`, with NaN for a feature that has none."""
    z: np.ndarray | None = None
    """The same of the bank's z-scores."""
    signature: np.ndarray | None = None
    signature_rounds: int = 0
    baseline: np.ndarray | None = None
    frozen: bool = False
    admitted: list[dict[str, Any]] = field(default_factory=list)
    """The recent rounds behind rolling statistics."""
    clean: np.ndarray | None = None
    """The features of every update of the attack-free rounds, on which `fedmast-plus` calibrates."""
    clean_clients: list[str] = field(default_factory=list)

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
        self.admitted = [entry for entry in self.admitted if entry["round"] > round - window] + [newest]
        self.raw = _statistics(np.concatenate([entry["raw"] for entry in self.admitted]), 1e-9, 7)
        self.z = _statistics(np.concatenate([entry["z"] for entry in self.admitted]), 0.1, 11)

    def follow(self, applied: np.ndarray) -> None:
        self.baseline = moving_average(self.baseline, applied)


def files(name: str, history: History, made_for: dict[str, Any], baseline: dict[str, np.ndarray]) -> dict[str, bytes]:
    """The contents of the JSON file `name`, and of the baseline's file beside it."""

    def by_name(statistics: np.ndarray | None) -> dict[str, list[float]]:
        assert statistics is not None
        return {name: pair for name, pair in zip(BANK, statistics.T.tolist(), strict=True) if not np.isnan(pair[0])}

    assert history.signature is not None
    tensors = {name: np.array(array, order="C") for name, array in baseline.items()}
    content = {
        "made_for": made_for,
        "raw": by_name(history.raw),
        "z": by_name(history.z),
        "signature": history.signature.tolist(),
        "signature_rounds": history.signature_rounds,
    }
    if history.clean is not None:
        values = np.where(np.isnan(history.clean), None, history.clean).T.tolist()  # type: ignore[call-overload]
        content["clean"] = {"client": history.clean_clients, **dict(zip(FEATURES, values, strict=True))}
    sidecar = safetensors.numpy.save(tensors, {"format": str(FORMAT)})
    return {Path(name).with_suffix(".safetensors").name: sidecar, name: versioned_json(content)}


def read(path: Path) -> History:
    """A frozen history, without its baseline."""
    content = read_json(path)

    def as_array(statistics: dict[str, list[float]]) -> np.ndarray:
        array = np.array([statistics.get(name, [np.nan, np.nan]) for name in BANK], float).reshape(len(BANK), 2).T
        if statistics.keys() - BANK or (array[1] <= 0).any():
            raise ValueError("its statistics must give features of the bank a median and a positive MAD")
        return array

    try:
        signature = np.array(content["signature"], float).reshape(len(SIGNATURE))
        rounds = int(content["signature_rounds"])
        history = History(as_array(content["raw"]), as_array(content["z"]), signature, rounds, frozen=True)
        if clean := content.get("clean"):
            table = np.array([clean[name] for name in FEATURES], float).T.reshape(len(clean["client"]), len(FEATURES))
            history.note_clean([str(client) for client in clean["client"]], table)
        return history
    except (KeyError, ValueError, TypeError, AttributeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise DamagedFileError(f"{path} is not a FedMAST history: {cause}") from None


def read_baseline(path: Path) -> dict[str, np.ndarray]:
    sidecar = path.with_suffix(".safetensors")
    try:
        return safetensors.numpy.load_file(sidecar)
    except (SafetensorError, FileNotFoundError) as error:
        raise DamagedFileError(f"the history's baseline update, {sidecar}, is missing or damaged: {error}") from None


def check_made_for(path: Path, expected: dict[str, Any]) -> None:
    made_for = read_json(path).get("made_for")
    if not isinstance(made_for, dict):
        raise InputError(f"{path} does not say which model and data it was made for, so only `replay` takes it")
    for key, value in expected.items():
        stored = made_for.get(key)
        # A setting that a later release has added to the model is not in the file, and is no difference.
        if (value | stored if stored and isinstance(value, dict) and isinstance(stored, dict) else stored) != value:
            raise InputError(f"{path} was made for another {key}: {stored}, not {value}")
