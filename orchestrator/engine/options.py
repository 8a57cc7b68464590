"""How a command wants its work executed. None of it changes a result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from slurm.commands import Peer


@dataclass(frozen=True, kw_only=True)
class ExecutionOptions:
    device: Literal["auto", "cpu", "cuda"] = "auto"
    client_actors: int | None = None
    streams: int | None = None
    """How many honest clients go into one job, which a GPU trains at once."""
    address: str | None = None
    ray: bool = True
    retry_failed: bool = False
    wait: bool = True
    """Whether to wait for runs that another job has claimed."""
    peers: Sequence[Peer] = ()
    """Other nodes to form the Ray cluster with."""
    most_runs: int | None = None
    """At once, so that other jobs get their part."""
    failed_before: Mapping[str, int] = field(default_factory=dict)
    """Runs' failures when a job was submitted. Unlike `retry_failed`, it allows one more try among all its tasks."""
    checkpoint_patience: float = 20.0
    """Seconds that a checkpoint may take after a signal or a failure."""
