"""What can go wrong with a call to an actor."""

from collections.abc import Sequence

from fl.errors import InputError
from fl.training.faults import gist


class ActorLostError(Exception):
    """An actor, or a node with its data, is gone. The work can be done again."""


class ActorDiedError(ActorLostError):
    """An actor that had started died, perhaps of the very call."""


class NoRoomError(ActorLostError):
    """An actor cannot be started: its node is gone, or others have taken its share."""


class InputLostError(ActorLostError):
    """The actor lives, but an argument was on a node that is gone."""


class WorkError(Exception):
    """An exception in an actor, as text, since a plug-in's own classes cannot be sent."""

    def __init__(self, kind: str, message: str, trace: str | None) -> None:
        super().__init__(kind, message, trace)
        self.kind, self.message, self.trace = kind, message, trace

    def __str__(self) -> str:
        if self.kind in ("InputError", "DamagedFileError", "ClaimLostError", "CrashError", "GpuError"):
            return self.message
        return f"{self.kind}: {self.message}"


class NoGpuError(InputError):
    """None of the job's GPUs can be used. No run is charged with it."""

    def __init__(self, problems: Sequence[str], after_work: bool = False) -> None:
        self.problems, self.after_work = problems, after_work
        if after_work:
            summary = "no usable GPU is left, and the checkpoints stand"
        else:
            summary = "no GPU is usable; --device cpu does without"
        super().__init__("\n  ".join([summary, *problems]))


MOST_DEATHS = 3
"""Actors that may die on one piece of work before it counts as their cause."""


def crash(work: str) -> WorkError:
    message = (
        f"{work} killed its process {MOST_DEATHS} times in a row: "
        "the code crashes, as by a segmentation fault, or the job has too little memory"
    )
    return WorkError("CrashError", message, trace=None)


def fails_on_any_gpu(work: str, error: WorkError) -> WorkError:
    message = (
        f"{work} failed twice, with a GPU that passes its trial: {gist(error.message)}. "
        "The cause is likely in the run's code, such as an index out of range; --device cpu gives a clearer error"
    )
    return WorkError("GpuError", message, error.trace)


def too_large(work: str, gpu: str, error: WorkError) -> WorkError:
    message = (
        f"{work} ran out of memory with one client actor alone on {gpu}. Use a GPU with more free memory or "
        "--device cpu, or change the experiment: a smaller batch_size, image_size or model, or precision = bf16. "
        f"torch said: {gist(error.message)}"
    )
    return WorkError("GpuError", message, error.trace)
