"""The `squeeze-pairs` table: how well each of the 231 pairs of features tells attackers from the rest."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from fedmast.columns import BANK, SQUEEZE_PAIRS
from fedmast.robust import TINY, z_scores
from orchestrator.results.entry import Entry
from orchestrator.results.scanning import pieces
from orchestrator.store.folder import UPDATES
from orchestrator.tables.measures import EACH_UPDATE, Measure
from orchestrator.tables.model import Table
from orchestrator.tables.pivot import Design, Request, pivot
from orchestrator.tables.queries import Figures
from orchestrator.tables.statistics import Window

PAIRS = list(combinations(range(len(BANK)), 2))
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


def distances(z: np.ndarray, malicious: np.ndarray) -> np.ndarray | None:
    """For each of `PAIRS`, the Mahalanobis distance between the two classes' means, by their pooled covariance."""
    classes = z[malicious], z[~malicious]
    if len(z) < 4 or not all(map(len, classes)):
        return None
    means = [members.mean(0) for members in classes]
    centred = np.concatenate([members - mean for members, mean in zip(classes, means, strict=True)])
    pooled, pairs = centred.T @ centred / (len(z) - 2), np.array(PAIRS)
    gaps = (means[0] - means[1])[pairs]
    # The pseudo-inverse ignores a direction without spread, as when one feature of the two is constant.
    inverses = np.linalg.pinv(pooled[pairs[:, :, None], pairs[:, None, :]], TINY, hermitian=True)
    return np.sqrt(np.einsum("pi,pij,pj->p", gaps, inverses, gaps).clip(min=0))


def _by_run(entries: Sequence[Entry], window: Window) -> Iterator[tuple[str, np.ndarray | None]]:
    spans = {entry.id: window.decisions(entry) for entry in entries}
    for piece in pieces(entries, UPDATES, ["malicious", *BANK]):
        piece = piece.filter(piece["norm"].is_valid())
        runs = piece["run_id"].combine_chunks()
        numbers, rounds, malicious = runs.indices.to_numpy(), piece["round"].to_numpy(), piece["malicious"].to_numpy()
        features = np.stack([piece[name].to_numpy() for name in BANK], axis=1)
        for number in np.unique(numbers):
            first, last = spans[run_id := runs.dictionary[number].as_py()]
            rows = (numbers == number) & (rounds >= first) & (rounds <= last)
            table = features[rows]
            table[np.isinf(table)] = np.nan
            yield run_id, distances(round_z_scores(rounds[rows], table), malicious[rows])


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
