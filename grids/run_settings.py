"""The keys of `[run]` that belong to no model, attack or defense."""

from fl.federation.settings import Federation
from fl.weights import Layout

MOST_PARAMETERS_LOGGED = 2_000_000
"""Up to here, the features of ten updates take a core under half a second."""


class RunSettings(Federation):
    """A federation's settings, and those that change no result, and so no id."""

    features: bool | None = None
    """Log FedMAST's features under other defenses too. Unset: for models of up to 2 million trained parameters."""


def logs_features(wanted: bool | None, layout: Layout) -> bool:
    if wanted is None:
        return bool(layout.matrices("head")) and layout.params.size <= MOST_PARAMETERS_LOGGED
    if wanted:
        layout.require_head()
    return wanted
