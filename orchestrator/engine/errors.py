"""What can go wrong with a call to an actor."""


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
        if self.kind in ("InputError", "DamagedFileError", "ClaimLostError", "CrashError"):
            return self.message
        return f"{self.kind}: {self.message}"


MOST_DEATHS = 3
"""Actors that may die on one piece of work before it counts as their cause."""


def crash(work: str) -> WorkError:
    message = (
        f"{work} killed its process {MOST_DEATHS} times in a row: "
        "the code crashes, as by a segmentation fault, or the job has too little memory"
    )
    return WorkError("CrashError", message, trace=None)
