"""FedMAST (Subramanian, Khan and Islam, "Backdoors Leave Structural Traces", arXiv 2609.27760)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedmast.defense import FedMast
    from fedmast.extraction import features

__all__ = ["FedMast", "features"]


def __getattr__(name: str) -> Any:
    # These two need torch; the decision, and so replay and the tables, do not.
    if name == "FedMast":
        return import_module("fedmast.defense").FedMast
    if name == "features":
        return import_module("fedmast.extraction").features
    raise AttributeError(f"module 'fedmast' has no attribute {name!r}")
