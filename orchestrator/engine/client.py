"""The client actor. It keeps data and networks on its device, and nothing on which a result depends."""

import json
from collections import OrderedDict

import torch

from fl.data.dataset import Dataset
from fl.federation.context import RunContext
from fl.federation.jobs import Given, Job, Result
from fl.training.devices import prepare, require_bf16
from fl.training.learner import Learner
from orchestrator.engine.contexts import context_of
from orchestrator.engine.task import Task

MOST_LEARNERS = 4
_SETTINGS_OF_A_LEARNER = ("model", "image_size", "precision", "init")


class ClientService:
    def __init__(self, device: str) -> None:
        self._device = prepare(device)
        self._learners: OrderedDict[tuple[str, str], Learner] = OrderedDict()

    def gpu_name(self) -> str | None:
        return torch.cuda.get_device_name() if self._device.type == "cuda" else None

    def run(self, task: Task, job: Job[Given, Result], given: Given) -> Result:
        context = context_of(task)
        return job.run(context, self._learner(task, context), given)

    def _learner(self, task: Task, context: RunContext) -> Learner:
        """Runs with the same data and network share one."""
        settings = [item for item in task.run.config.items() if item[0].partition(".")[0] in _SETTINGS_OF_A_LEARNER]
        key = (task.fingerprint, json.dumps(settings))
        if key not in self._learners:
            if context.federation.precision == "bf16":
                require_bf16(self._device.type)
            if len(self._learners) == MOST_LEARNERS:
                self._learners.popitem(last=False)
            self._learners[key] = context.new_learner(self._device, self._data_on_device(context))
        self._learners.move_to_end(key)
        return self._learners[key]

    def _data_on_device(self, context: RunContext) -> Dataset | None:
        """Another learner's copy of the run's data, so that the device holds it only once."""
        for learner in self._learners.values():
            if learner.data.description == context.data.description:
                return learner.data
        return None
