"""From combinations to runs that can work, with the work that they share."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

from fedmast import history
from fedmast.defense import Recorder, Structural
from fl.attack import Campaign, NoAttack
from fl.data import cache
from fl.data.catalog import Facts
from fl.data.partition import TRAIN_SHARE
from fl.defense import Defense
from fl.defenses.fedavg import FedAvg
from fl.errors import InputError
from fl.model import Model, Network
from fl.settings import Setup
from grids.expansion import Combination, combinations
from grids.experiment import RECORDER, Part, describe, made_for
from grids.federation import Federation
from grids.names import Choice
from grids.reading import Grid, read
from grids.run import Plan, Run
from grids.schema import validated

T = TypeVar("T")
_NO_ATTACK = Part("attack", "none", NoAttack())


def plan(source: str, sets: Sequence[str] = (), adds: Sequence[str] = ()) -> Plan:
    """The runs of a grid file or preset. It reads no data, and writes nothing."""
    grid = read(source, sets, adds)
    planner, runs = _Planner(grid), dict[str, Run]()
    for combination in combinations(grid):
        try:
            run = planner.run(combination)
        except (ValueError, InputError) as error:
            attack, defense = (combination.choices[kind].label for kind in ("attack", "defense"))
            raise InputError(f"{source}: {attack} against {defense}: {error}") from None
        first = runs.setdefault(run.id, run)
        first.tables.extend(table for table in run.tables if table not in first.tables)
    if not runs:
        raise InputError(f"{source}: [[exclude]] leaves no run")
    return Plan(Path(source).stem, list(runs.values()), list(planner.shared.values()), grid.names.files)


def _cost(federation: Federation, facts: Facts, attack: Any, evaluated: bool) -> float:
    _, height, width = federation.shape(facts)
    epochs = federation.rounds * federation.clients_per_round * (benign := fmean(federation.client.epochs))
    if isinstance(attack, Campaign):
        window = min(attack.stop or federation.rounds, federation.rounds) - attack.start + 1
        epochs += window * attack.budget * (attack.effort() - benign)
    trained = epochs * TRAIN_SHARE * facts.samples / (facts.owners or federation.clients)
    tested = evaluated * (federation.rounds // federation.evaluate_every + 1) * 2 * facts.samples / 5
    return round((trained + tested / 3) * height * width)


class _Planner:
    def __init__(self, grid: Grid) -> None:
        self.paths = grid.names.paths
        self.shared: dict[str, Run] = {}
        self._known: dict[Hashable, Any] = {}

    def _once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def _part(self, kind: str, choice: Choice, values: dict[str, Any], setup: Setup) -> Part:
        def fitted() -> Part:
            component = validated(choice.component, values).fit(setup)
            return Part(kind, choice.use, validated(choice.component, dict(component)))  # `fit` is not checked

        return self._once((kind, choice.use, repr(values), setup), fitted)

    def run(self, combination: Combination) -> Run:
        choices, values, tables = combination
        given: Federation = validated(Federation, values["federation"])
        facts = self._once(given.dataset, lambda: cache.facts(given.dataset))
        federation = given.fit(facts)
        budget_field = choices["attack"].component.model_fields.get("budget")
        budget = values["attack"].get("budget", budget_field.default if budget_field else 0)
        setup = Setup(
            federation.shape(facts),
            facts.classes,
            federation.clients,
            federation.clients_per_round,
            budget,
            facts.samples,
        )
        if (values["attack"].get("stop") or 0) >= federation.rounds >= values["attack"].get("start", 0):
            del values["attack"]["stop"]
        parts = {kind: self._part(kind, choice, values[kind], setup) for kind, choice in choices.items()}
        attack, defense = parts["attack"].component, parts["defense"].component
        assert isinstance(defense, Defense)
        if isinstance(attack, Campaign) and attack.start > federation.rounds:
            raise ValueError(f"start is round {attack.start}, but the run has only {federation.rounds} rounds")

        run_id, config, revisions = describe(federation, parts)
        model = parts["model"]
        self._once(
            (model.digest, setup.shape, setup.classes, federation.init),
            lambda: self._check(model, setup, federation),
        )
        needs = self._pretraining(federation, facts, model)
        if isinstance(defense, Structural) and defense.records_history:
            key = (federation, model.digest, defense.history_rounds, defense.baseline)
            needs = [*needs, self._once(key, lambda: self._history(federation, facts, model, defense, needs))]
        elif isinstance(defense, Structural) and (path := self.paths.get(defense.history)):
            present = self._once((given.dataset, "fingerprint"), lambda: _fingerprint(given.dataset))
            expected = made_for(config, present, defense.knows_clients)
            self._once((path, repr(expected)), lambda: _check_history(path, expected))
        labels = {kind: choice.label for kind, choice in choices.items()}
        cost = _cost(federation, facts, attack, evaluated=True)
        return Run(run_id, config, revisions, "run", needs, cost, labels, list(tables), defense.selective)

    def _check(self, model: Part, setup: Setup, federation: Federation) -> None:
        assert isinstance(model.component, Model)
        try:
            network = Network(model.component, setup.shape, setup.classes)
        except (TypeError, RuntimeError, AttributeError, NameError, LookupError) as error:
            raise ValueError(f"the model cannot be built: {type(error).__name__}: {error}") from None
        network.layout.head  # noqa: B018 - raises if there is none
        if federation.init in self.paths:
            network.read(self.paths[federation.init])

    def _share(self, kind: Any, federation: Federation, model: Part, defense: Part, **more: Any) -> str:
        run_id, config, revisions = describe(federation, {"model": model, "attack": _NO_ATTACK, "defense": defense})
        run = Run(f"{kind}-{run_id}", config, revisions, kind)
        return self.shared.setdefault(run.id, replace(run, **more)).id

    def _pretraining(self, federation: Federation, facts: Facts, model: Part) -> list[str]:
        if federation.init != "pretrained":
            return []
        bearing = {name: getattr(federation, name) for name in ("dataset", "image_size", "precision", "pretrain")}

        def share() -> list[str]:
            recipe, (_, height, width) = federation.pretrain.recipe, federation.shape(facts)
            cost = recipe.steps(facts.samples) * recipe.batch_size * height * width
            return [
                self._share("pretrained", Federation(**bearing), model, Part("defense", "fedavg", FedAvg()), cost=cost)
            ]

        return self._once((*bearing.values(), model.digest), share)

    def _history(self, federation: Federation, facts: Facts, model: Part, defense: Structural, needs: list[str]) -> str:
        clean = federation.model_copy(update={"rounds": defense.history_rounds, "evaluate_every": 1})
        recorder = Part("defense", RECORDER, Recorder(baseline=defense.baseline))
        return self._share("history", clean, model, recorder, needs=needs, cost=_cost(clean, facts, None, False))


def _fingerprint(dataset: str) -> str | None:
    return cache.describe(dataset).fingerprint if dataset in cache.cached_names() else None


def _check_history(path: Path, expected: dict[str, Any]) -> None:
    history.read(path)
    history.check_made_for(path, expected)
    history.read_baseline(path)
