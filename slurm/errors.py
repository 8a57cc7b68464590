"""The one exception of this package."""


class SlurmError(OSError):
    """The site cannot do what was asked: a bad profile, a missing command, or a refusal. The message is complete."""
