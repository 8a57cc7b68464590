"""The exceptions of this package. Their messages are complete."""


class SlurmError(OSError):
    """The site cannot do what was asked: a bad profile, a missing command, or a refusal."""


class NoAnswerError(SlurmError):
    """A command failed in a way that may pass. The controller may have acted on it all the same."""
