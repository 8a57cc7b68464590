"""The server of one run: the global model, the defense's state, and what is recorded of each round."""

import json
import time
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch

from fedmast import history as histories
from fedmast.columns import FEATURES
from fedmast.defense import Structural, feature_columns, feature_table, frozen_history
from fl.attack import Insider, Submission
from fl.defense import Defense, Round, Ruling, finite_rows, rule, spread
from fl.learner import Learner, Tally
from fl.model import Network
from fl.packing import State
from fl.randomness import Stream
from fl.schedule import aliases
from fl.weights import Weights
from grids.experiment import made_for
from orchestrator.engine.checkpoints import Checkpoints
from orchestrator.engine.client import Broadcast, Delivery
from orchestrator.engine.ledger import Ledger
from orchestrator.engine.task import Opened, Reply, Task
from orchestrator.engine.world import world_of
from orchestrator.store.claims import Claim
from orchestrator.store.folder import HISTORY, MODEL
from orchestrator.store.rows import check_own_columns


class _Arrival(NamedTuple):
    client: int
    samples: int
    """How many it really has."""
    malicious: bool
    submission: Submission


class Server:
    def __init__(self, task: Task, claim: Claim) -> None:
        self.task, self.world, self.checkpoints = task, world_of(task), Checkpoints(task, claim)
        facts = self.world.data.description.facts
        self.network = Network(self.world.model, facts.shape, facts.classes)
        self.defense = self._defense()
        saved = self.checkpoints.load() or {}
        self.model = Weights(*saved["model"]) if saved else self._initial_model()
        self.last_change = Weights(*saved["last_change"]) if saved.get("last_change") else None
        self.defense_state: State = saved.get("defense", {})
        self.coalition_state: State = saved.get("coalition", {})
        self.attack_counts: dict[str, int] = saved.get("attack_counts", {})
        self.logged = histories.History(baseline=saved.get("logged_baseline"))
        self.unscored = {
            int(round): Broadcast(Weights(*model), coalition=coalition)
            for round, (model, coalition) in saved.get("unscored", {}).items()
        }
        self.ledger = Ledger(task.id, saved.get("ledger"))
        if not saved:
            if isinstance(self.defense, Structural):
                self.defense_state = self.defense.first_state(self.network.layout)
            self._close_round()
        self._whole, self._round_began = True, time.monotonic()

    def _defense(self) -> Defense:
        defense = self.world.defense
        if recorded := self.task.needed("history"):
            return defense.model_copy(update={"history": str(recorded / HISTORY)})
        if isinstance(defense, Structural) and defense.history not in ("frozen", "rolling"):
            histories.check_made_for(
                Path(defense.history), made_for(self.task.run.config, self.task.fingerprint, defense.knows_clients)
            )
        return defense

    def _initial_model(self) -> Weights:
        federation = self.world.federation
        if federation.init == "random":
            return self.network.random_weights(Stream.of(federation.seed, "initial model"))
        pretrained = self.task.needed("pretrained")
        return self.network.read(pretrained / MODEL if pretrained else Path(federation.init))

    @property
    def round(self) -> int:
        return len(self.ledger.rounds) - 1

    def _close_round(self, **row: Any) -> None:
        self.ledger.add_round(self.model.hash(), **row)
        if self.task.run.kind == "run" and self.world.federation.evaluates(self.round):
            self.unscored[self.round] = Broadcast(self.model, coalition=self.coalition_state)

    def _broadcast(self) -> Broadcast:
        leaked = self.defense_state if isinstance(self.world.attack, Insider) else None
        return Broadcast(self.model, self.last_change, self.coalition_state, leaked)

    def opened(self) -> Reply:
        return Reply(Opened(self.round, list(self.unscored), self.checkpoints.notice), self._broadcast())

    def unscored_model(self, round: int) -> Reply:
        return Reply(payload=self.unscored[round])

    @cached_property
    def _learner(self) -> Learner:
        return Learner(self.network, self.world.data, torch.device("cpu"))

    def step(self, *deliveries: Delivery) -> Reply:
        """Do the next round with these updates."""
        self._whole = False
        seconds = defaultdict[str, float](float)
        for delivery in deliveries:
            seconds[delivery.phase] += delivery.seconds
            self.coalition_state = self.coalition_state if delivery.coalition is None else delivery.coalition
        trained = [s.update for d in deliveries if d.phase == "defense" for s in d.submissions.values()]
        arrivals = self._arrivals(deliveries)
        sent = {arrival.client: arrival.submission for arrival in arrivals}
        round = Round(
            self.round + 1,
            list(sent),
            torch.tensor([arrival.submission.samples or arrival.samples for arrival in arrivals]),
            torch.stack([s.update for s in sent.values()]),
            torch.stack([s.buffers for s in sent.values()]),
            self.network.layout,
            stream := self.world.stream.sub("defense", self.round + 1),
            respond=lambda *args: self._learner.respond(*args),
            server_update=torch.stack(trained).mean(0) if trained else None,
        )
        stream.seed_torch(torch.device("cpu"))

        # Features are taken first, in case the defense changes the updates in place.
        began = time.perf_counter()
        logged = {} if isinstance(self.defense, Structural) else self._features(round)
        seconds["logging"] = (logged_at := time.perf_counter()) - began
        ruling = rule(self.defense, round, self.model, self.defense_state)
        seconds["defense"] += time.perf_counter() - logged_at
        check_own_columns(ruling.columns, has_features=isinstance(self.defense, Structural))

        self._apply(ruling)
        now = time.monotonic()
        timing = {f"{phase}_seconds": value for phase, value in seconds.items()} | {"seconds": now - self._round_began}
        self._close_round(policy=ruling.policy, events=ruling.events, **timing)
        fixed: dict[str, Any] = {
            "client": list(sent),
            "samples": [arrival.samples for arrival in arrivals],
            "malicious": [arrival.malicious for arrival in arrivals],
            "accepted": ruling.accepted,
            "selected": [accepted and ruling.applied is not None for accepted in ruling.accepted],
            "reason": ruling.reasons,
            "notes": [json.dumps(s.notes) if s.notes else None for s in sent.values()],
        }
        self.ledger.add_updates(fixed, dict.fromkeys(FEATURES, [None] * len(sent)) | logged | ruling.columns)
        self._whole, self._round_began = True, now
        return Reply(payload=self._broadcast())

    def _arrivals(self, deliveries: tuple[Delivery, ...]) -> list["_Arrival"]:
        """By the ids under which they come, so that their order tells nothing."""
        world = self.world
        ranks = world.participants(self.round + 1)
        attackers = [client for client, rank in ranks.items() if rank is not None]
        names = aliases(world.attack, world.federation.clients, self.round + 1, attackers, self.attack_counts)
        arrivals = []
        for client, submission in (item for d in deliveries if d.phase != "defense" for item in d.submissions.items()):
            samples = world.partition.clients[client] if (rank := ranks[client]) is None else world.pool[rank]
            arrivals.append(_Arrival(names.get(client, client), len(samples), rank is not None, submission))
        return sorted(arrivals, key=lambda arrival: arrival.client)

    def _features(self, round: Round) -> dict[str, list[Any]]:
        if not len(rows := finite_rows(round)):
            return {}
        table = feature_table(round if len(rows) == len(round) else round.take(rows), self.logged)
        return {name: spread(values, rows, len(round)) for name, values in feature_columns(table).items()}

    def _apply(self, ruling: Ruling) -> None:
        if ruling.applied is not None:
            self.last_change = Weights(ruling.applied, ruling.model.buffers - self.model.buffers)
            if not isinstance(self.defense, Structural):
                self.logged.follow(ruling.applied.numpy())
        self.model = ruling.model

    def score(self, round: int, tallies: list[Tally], seconds: float) -> Reply:
        del self.unscored[round]
        return Reply(self.ledger.score(round, tallies, seconds))

    def commit(self, now: bool = False) -> Reply:
        """Checkpoint if it is time to. A round that failed halfway is never committed."""
        if self._whole and (now or self.checkpoints.due):
            began = time.monotonic()
            state = {
                "model": list(self.model),
                "last_change": list(self.last_change or ()),
                "defense": self.defense_state,
                "coalition": self.coalition_state,
                "logged_baseline": self.logged.baseline,
                "unscored": {str(round): [list(b.model), b.coalition] for round, b in self.unscored.items()},
                "attack_counts": self.attack_counts,
                "ledger": self.ledger.export(),
            }
            complete = min(self.unscored, default=self.round + 1) - 1
            self.checkpoints.commit(max(complete, 0), state, self.ledger.files(complete), began)
            self.ledger.rounds[-1]["store_seconds"] += time.monotonic() - began
        return Reply()

    def finish(self) -> Reply:
        product = (
            self._history_files() if self.task.run.kind == "history" else {MODEL: self.network.serialise(self.model)}
        )
        self.checkpoints.finish(self.round, product | self.ledger.files(self.round))
        return Reply()

    def _history_files(self) -> dict[str, bytes]:
        history, config = frozen_history(self.defense_state), self.task.run.config
        baseline = self.network.layout.params.views(torch.from_numpy(history.baseline))
        purpose = made_for(config, None, True) | made_for(config, self.task.fingerprint, True)
        purpose["client recipe"] = {key: value for key, value in config.items() if key.startswith("client.")}
        return histories.files(HISTORY, history, purpose, {name: t.numpy() for name, t in baseline.items()})
