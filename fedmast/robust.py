"""Robust statistics over the rows (clients) of a float64 table."""

import numpy as np

TINY = 1e-12


def median(values: np.ndarray) -> np.ndarray:
    """Each column's median without its NaNs; NaN if it has nothing else. `np.nanmedian` is ten times slower."""
    ordered, present = np.sort(values, axis=0), (~np.isnan(values)).sum(0, keepdims=True)
    low, high = (np.take_along_axis(ordered, rank, 0)[0] for rank in ((present - 1) // 2, present // 2))
    return (low + high) / 2


def mad(values: np.ndarray) -> np.ndarray:
    return 1.4826 * median(np.abs(values - median(values)))


def filled(values: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), median(values), values)


def z_scores(values: np.ndarray) -> np.ndarray:
    """NaN counts as the median; a column without spread is all zeros."""
    values = filled(values)
    spread = mad(values)
    return np.divide(values - median(values), spread, out=np.zeros_like(values), where=spread >= TINY)


def top2(values: np.ndarray) -> np.ndarray:
    """Each row's mean of its two largest sizes, or of as many as it has."""
    if not values.shape[1]:
        return np.zeros(len(values))
    return np.sort(np.abs(values), axis=1)[:, -2:].mean(1)


def limit(values: np.ndarray, k: float) -> float:
    """`k` spreads above the median; infinite if the values have no spread."""
    spread = float(mad(values))
    if spread <= TINY:
        spread = float(values.std())
    return float(median(values)) + k * spread if spread > TINY else np.inf


def cosine(a: np.ndarray, b: np.ndarray) -> float:
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) + TINY))
