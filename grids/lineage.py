"""Which rounds two runs have in common.

A run is up to three *stretches*: before its attack, during it, and after it. A stretch's key is a hash of all that
determines its rounds, so two runs with the same key are the same until the first of them leaves the stretch.
"""

from collections.abc import Iterable

from fl.attack import Campaign, Coalition, Threat
from fl.federation.settings import REVISION, Federation
from fl.files import digest
from grids.identity import RunComponent, identity
from grids.run import Run
from grids.stored_files import StoredFile


def clean_key(federation: Federation, model: RunComponent, defense: RunComponent, features: bool) -> str:
    """Of all that the rounds depend on beside the attack. `features` changes no weights, but it does the rows."""
    settings = identity(federation)
    settings.pop("rounds", None)
    return digest([REVISION, settings, model.digest, defense.digest, features])


def stretches(clean: str, part: RunComponent, rounds: int) -> dict[str, int]:
    """The last round of each of a run's stretches, by its key, in order. `clean` is its `clean_key`."""
    attack = part.component
    if not isinstance(attack, Campaign):
        return {clean: rounds}
    found = {}
    last_clean_round = _first_round_of(attack) - 1
    if last_clean_round:
        key = digest([clean, "hidden ids"]) if attack.changes_ids else clean
        found[key] = last_clean_round
    found[digest([clean, _digest_without(part, "stop")])] = attack.stop or rounds
    if attack.stop:
        found[digest([clean, part.digest])] = rounds
    return found


def _first_round_of(attack: Campaign) -> int:
    """A plug-in with its own `turn` may attack before its `start`."""
    return next((round for round in range(1, attack.start) if attack.turn(round) is not None), attack.start)


def trigger_key(part: RunComponent) -> str:
    """Equal for attacks whose ASR is measured with the same trigger."""
    attack = part.component
    assert isinstance(attack, Threat)
    has_own_trigger = type(attack).patch is not Threat.patch
    changes_trigger = isinstance(attack, Coalition) and attack.changes_trigger
    if has_own_trigger or changes_trigger:
        return _digest_without(part, "start", "stop")
    return digest(identity(attack.trigger))


def _digest_without(part: RunComponent, *names: str) -> str:
    """Built-in attacks do not look at their window. A plug-in might, so its digest stays whole."""
    if StoredFile.named_by(part.use):
        return part.digest
    settings = {key: value for key, value in identity(part.component).items() if key not in names}
    return digest([part.use, part.revision, settings, names])


def common_rounds(runs: Iterable[Run]) -> dict[str, int]:
    """For each run's id, how many of its first rounds a run before it has too."""
    furthest: dict[str, int] = {}
    found = {}
    for run in runs:
        found[run.id] = max((min(last, furthest.get(key, 0)) for key, last in run.stretches.items()), default=0)
        for key, last in run.stretches.items():
            furthest[key] = max(last, furthest.get(key, 0))
    return found
