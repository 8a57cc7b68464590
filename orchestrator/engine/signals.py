"""Signals that ask for a checkpoint and an orderly end."""

import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)


class Stop:
    """Notes the first such signal within its block. It raises nothing, so that none cuts a clean-up short.

    Only a second Ctrl-C does. A signal that is ignored, as under nohup, stays so.
    """

    def __init__(self) -> None:
        self.by: signal.Signals | None = None
        self.heard: set[signal.Signals] = set()
        """The first and all later ones."""
        self.then: Callable[[], Any] | None = None
        """Called in the handler, at the first signal."""
        self.at_each: Callable[[signal.Signals], Any] | None = None
        """Called in the handler, for what cannot wait until the work has stopped."""

    def __enter__(self) -> Self:
        handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
        self._before = {number: handler for number, handler in handlers.items() if handler != signal.SIG_IGN}
        self.listen()
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def listen(self) -> None:
        """Put our handlers in, or back in."""
        for number in self._before:
            signal.signal(number, self.note)

    @contextmanager
    def overheard(self) -> Iterator[None]:
        """For a block that puts in handlers of its own. Ray's raises `SystemExit`, which a destructor can swallow."""
        reading, writing = socket.socketpair()
        with reading, writing:
            writing.setblocking(False)
            before = signal.set_wakeup_fd(writing.fileno(), warn_on_full_buffer=False)
            try:
                yield
            finally:
                self.listen()
                signal.set_wakeup_fd(before)
                writing.send(b"\0")  # so that there is something to read
                heard = [number for number in reading.recv(4096) if number in self._before]
                if heard and not self.by:
                    self.note(heard[0])

    def note(self, number: int, frame: Any = None) -> None:
        if self.by and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.heard.add(signal.Signals(number))
        if self.at_each:
            self.at_each(signal.Signals(number))
        if not self.by:
            self.by = signal.Signals(number)
            if self.then:
                self.then()
