"""Signals that ask for a checkpoint and an orderly end."""

import signal
from collections.abc import Callable
from typing import Any, Self

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)


class Stop:
    """Notes the first such signal within its block. It raises nothing, so that none cuts a clean-up short.

    Only a second Ctrl-C does. A signal that is ignored, as under nohup, stays so.
    """

    def __init__(self) -> None:
        self.by: signal.Signals | None = None
        self.then: Callable[[], Any] | None = None
        """Called in the handler."""

    def __enter__(self) -> Self:
        handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
        self._before = {number: handler for number, handler in handlers.items() if handler != signal.SIG_IGN}
        self.listen()
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def listen(self) -> None:
        """Needed again after `ray.init`, which puts in a handler of its own."""
        for number in self._before:
            signal.signal(number, self.note)

    def note(self, number: int, frame: Any = None) -> None:
        if self.by and number == signal.SIGINT:
            raise KeyboardInterrupt
        if not self.by:
            self.by = signal.Signals(number)
            if self.then:
                self.then()
