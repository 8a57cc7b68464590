"""Robust statistics over the rows (clients) of a float64 table."""

import numpy as np

TINY = 1e-12
_MAD_TO_STD = 1.4826
"""Makes the MAD of normal values their standard deviation."""


def median(values: np.ndarray) -> np.ndarray:
    """Each column's median without its NaNs; NaN if it has nothing else. `np.nanmedian` is ten times slower."""
    ordered = np.sort(values, axis=0)  # NaNs go last
    present = (~np.isnan(values)).sum(0, keepdims=True)
    low = np.take_along_axis(ordered, (present - 1) // 2, axis=0)[0]
    high = np.take_along_axis(ordered, present // 2, axis=0)[0]
    return (low + high) / 2


def mad(values: np.ndarray) -> np.ndarray:
    """Each column's median absolute deviation, without its NaNs, on the scale of a standard deviation."""
    return _MAD_TO_STD * median(np.abs(values - median(values)))


def filled(values: np.ndarray) -> np.ndarray:
    """With each NaN replaced by its column's median."""
    return np.where(np.isnan(values), median(values), values)


def z_scores(values: np.ndarray) -> np.ndarray:
    """Distances from each column's median, in MADs. NaN counts as the median; a column without spread is all zeros."""
    values = filled(values)
    spread = mad(values)
    return np.divide(values - median(values), spread, out=np.zeros_like(values), where=spread >= TINY)


def top2(values: np.ndarray) -> np.ndarray:
    """Each row's mean of its two largest absolute values, or of as many as it has."""
    if not values.shape[1]:
        return np.zeros(len(values))
    return np.sort(np.abs(values), axis=1)[:, -2:].mean(1)


def limit(values: np.ndarray, k: float) -> float:
    """`k` spreads above the median; infinite if the values have no spread."""
    spread = float(mad(values))
    if spread <= TINY:
        spread = float(values.std())
    if spread > TINY:
        return float(median(values)) + k * spread
    return np.inf


def cosine(a: np.ndarray, b: np.ndarray) -> float:
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) + TINY))
