"""The properties that every model, attack and defense must have. `fedmast check` and our own tests both run them."""

from collections.abc import Callable
from typing import Any

from orchestrator.checks import attacks, defenses, models

CHECKS: dict[str, list[Callable[[Any, int], None]]] = {
    "model": models.CHECKS,
    "attack": attacks.CHECKS,
    "defense": defenses.CHECKS,
}
"""Each takes a component and a seed, and raises if the property does not hold. Its name states the property."""
