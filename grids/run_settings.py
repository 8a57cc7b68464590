"""The keys of `[run]` that belong to no model, attack or defense."""

from fl.federation.settings import Federation
from fl.weights import Layout

MOST_PARAMETERS_LOGGED = 2_000_000
"""Up to here, ten updates' features hold a round up for under a tenth of a second in the aggregator.

That part, and the eigenvalues, stay on the host when a GPU makes training fast, and planning does not know the device.
"""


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
