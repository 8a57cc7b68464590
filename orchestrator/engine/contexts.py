"""A task's settings and data as objects, which each process makes for itself."""

from functools import lru_cache

from fl.data import cache
from fl.data.dataset import Dataset
from fl.errors import InputError
from fl.federation.context import RunContext
from grids.experiment import Experiment
from orchestrator.engine.task import Task
from orchestrator.store.manifest import files_folder


@lru_cache(maxsize=32)
def experiment_of(task: Task) -> Experiment:
    return Experiment.restore(task.run, files_folder(task.results))


@lru_cache(maxsize=32)
def context_of(task: Task) -> RunContext:
    experiment = experiment_of(task)
    federation = experiment.federation
    return experiment.context(_data(federation.dataset, federation.image_size, task.fingerprint))


def forget_tasks() -> None:
    """For a process that executes again: a run may come back with other `features`, which are no part of its id."""
    experiment_of.cache_clear()
    context_of.cache_clear()


@lru_cache(maxsize=4)
def _data(name: str, size: int | None, fingerprint: str) -> Dataset:
    data = cache.load(name, size)
    if data.description.fingerprint != fingerprint:
        raise InputError(f"the data set {name} is not the same here as where, or when, the job began")
    return data
