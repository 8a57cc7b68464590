"""The aggregator actor. It serves one run at a time, and is then used again, since a new process costs seconds."""

from typing import Any

from orchestrator.engine.pretraining import Pretrainer
from orchestrator.engine.process import prepare
from orchestrator.engine.server import Server
from orchestrator.engine.task import Reply, Task
from orchestrator.store.claims import Claim


class AggregatorActor:
    def __init__(self) -> None:
        prepare("cpu")
        self._open: Server | Pretrainer | None = None

    def open(self, task: Task, claim: Claim) -> Reply:
        """Take up a run at its checkpoint."""
        self._open = None
        self._open = (Pretrainer if task.run.kind == "pretrained" else Server)(task, claim)
        return self._open.opened()

    def finish(self) -> Reply:
        assert self._open
        reply, self._open = self._open.finish(), None
        return reply

    def close(self) -> Reply:
        """Checkpoint the run, if one is open, and let it go."""
        unfinished, self._open = self._open, None
        return unfinished.commit(now=True) if unfinished else Reply()

    def __getattr__(self, method: str) -> Any:
        return getattr(self._open, method)
