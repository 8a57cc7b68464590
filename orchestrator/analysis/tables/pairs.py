"""The `squeeze-pairs` table: how well each of the 231 pairs of features tells attackers from the rest."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations

import numpy as np
import pyarrow as pa

from fedmast.columns import BANK, SQUEEZE_PAIRS
from fedmast.robust import TINY, z_scores
from orchestrator.analysis.results.entry import Entry
from orchestrator.analysis.results.scanning import ahead, pieces
from orchestrator.analysis.tables.measures import EACH_UPDATE, Measure
from orchestrator.analysis.tables.model import Table
from orchestrator.analysis.tables.pivot import Design, Request, pivot
from orchestrator.analysis.tables.queries import Figures
from orchestrator.analysis.tables.statistics import Window
from orchestrator.store.folder import UPDATES

PAIRS = list(combinations(range(len(BANK)), 2))
_SIDES = np.array(PAIRS).T
_FIXED = [PAIRS.index((min(both), max(both))) for both in (list(map(BANK.index, pair)) for pair in SQUEEZE_PAIRS)]
_PERCENTILES = [Measure(f"pair{n + 1}", f"Pair {n + 1}", EACH_UPDATE, "") for n in range(len(_FIXED))]
_BEST_FIXED = Measure("best-fixed", "Best fixed", EACH_UPDATE, "")
_TOP = Measure("top-pair", "Best of all", EACH_UPDATE, "", unit="")


def round_z_scores(rounds: np.ndarray, features: np.ndarray) -> np.ndarray:
    """FedMAST's z-scores for `[updates, features]`, whose rows are in the order of their rounds."""
    z = np.empty_like(features)
    _, starts, sizes = np.unique(rounds, return_index=True, return_counts=True)
    for size in np.unique(sizes):
        rows = starts[sizes == size] + np.arange(size)[:, None]
        z[rows] = z_scores(features[rows])
    return z


def _ratio(top: np.ndarray, variance: np.ndarray, least: float | np.ndarray) -> np.ndarray:
    """A direction without spread, such as a constant feature, counts for nothing."""
    return np.divide(top, variance, out=np.zeros_like(top), where=variance > least)


def distances(z: np.ndarray, malicious: np.ndarray) -> np.ndarray | None:
    """For each of `PAIRS`, the Mahalanobis distance between the two classes' means, by their pooled covariance."""
    classes = z[malicious], z[~malicious]
    if len(z) < 4 or not all(map(len, classes)):
        return None
    means = [members.mean(0) for members in classes]
    centred = np.concatenate([members - mean for members, mean in zip(classes, means, strict=True)])
    # No BLAS here: waking its threads costs ten times the arithmetic.
    by_feature = np.ascontiguousarray(centred.T)
    pooled, gaps = np.einsum("in,jn->ij", by_feature, by_feature) / (len(z) - 2), means[0] - means[1]
    first, second = _SIDES
    # The first feature's part, plus that of what it leaves unexplained of the second.
    slope = _ratio(pooled[first, second], pooled[first, first], TINY)
    left = pooled[second, second] - slope * pooled[first, second]
    own = _ratio((gaps[second] - slope * gaps[first]) ** 2, left, TINY * (1 + pooled[second, second]))
    return np.sqrt(_ratio(gaps[first] ** 2, pooled[first, first], TINY) + own)


def _in_piece(piece: pa.Table, spans: dict[str, tuple[int, int]]) -> dict[str, np.ndarray | None]:
    """A run's rows are adjacent. An update that was not finite has no features, and takes no part."""
    piece = piece.filter(piece["norm"].is_valid()) if piece["norm"].null_count else piece
    runs, found = piece["run_id"].combine_chunks(), {}
    rounds, malicious, *features = (piece[name].to_numpy() for name in ("round", "malicious", *BANK))
    for number, start, count in zip(*np.unique(runs.indices, return_index=True, return_counts=True), strict=True):
        first, last = spans[run_id := runs.dictionary[number].as_py()]
        rows = slice(*(start + np.searchsorted(rounds[start : start + count], [first, last + 1])))
        table = np.stack([column[rows] for column in features], axis=1)
        table[np.isinf(table)] = np.nan
        found[run_id] = distances(round_z_scores(rounds[rows], table), malicious[rows])
    return found


def _by_run(entries: Sequence[Entry], window: Window) -> Iterator[tuple[str, np.ndarray | None]]:
    spans = {entry.id: window.decisions(entry) for entry in entries}
    jobs = (partial(_in_piece, piece, spans) for piece in pieces(entries, UPDATES, ["malicious", *BANK]))
    return (item for found in ahead(jobs, lead=2) for item in found.items())


def squeeze_pairs(request: Request) -> list[Table]:
    figures: Figures = {measure: {} for measure in (*_PERCENTILES, _BEST_FIXED, _TOP)}
    for run_id, found in _by_run([entry for entry in request.entries if entry.done], request.window or Window()):
        if found is not None:
            shares = [float((found <= found[pair]).mean()) for pair in _FIXED]
            top = "+".join(BANK[feature] for feature in PAIRS[found.argmax()])
            for by_id, value in zip(figures.values(), [*shares, max(shares), top], strict=True):
                by_id[run_id] = value, None
    notes = [
        f"A percentile is the share of all {len(PAIRS)} pairs that lie no further apart, by the Mahalanobis distance "
        "between benign and malicious z-scores.",
        " ".join(f"Pair {number}: {'+'.join(pair)}." for number, pair in enumerate(SQUEEZE_PAIRS, 1)),
    ]
    design = Design("squeeze-pairs", "Percentile of each fixed squeeze pair", list(figures), notes=notes)
    return [pivot(request, design, figures)]
