"""Work that is done eagerly at first, then captured as a graph, checked against eager work, and replayed."""

import logging
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from fl.training import rehearsal
from fl.training.cuda_stream import CudaStream
from fl.training.placed import PlacedNetwork

EAGER_CALLS = 2
"""With arguments of one shape, before a capture. They set cuDNN up, and a shape that is rarer is not worth a graph."""
CHECKED_REPLAYS = 3
"""Of each graph, that must agree with eager work on the same input before it is trusted."""
_TOLERANCES = {"fp32": 0.01, "bf16": 0.05}
"""As a share of what one call changes.

Some of a GPU's kernels add in no fixed order, which may flip a ReLU, so even two eager calls can differ a little. A
stale input or a missing operation is wrong by about the whole change.
"""
_ROUNDING = 2.0**-23
"""As a share of a tensor itself, which counts where a call changes little, as at the end of a cosine decay."""


class Trust:
    """What all the programs of one learner have found out about graphs."""

    def __init__(self) -> None:
        self.is_lost = False
        self._told: set[str] = set()

    def lose(self, cause: str) -> None:
        """For a fault that nothing foretold, and that may be in any other graph too."""
        self.is_lost = True
        self._tell(f"CUDA graphs are turned off for this network in this process, since {cause}.")

    def refuse(self, what: str, cause: str) -> None:
        self._tell(f"{what} runs without CUDA graphs, since {cause}.")

    def _tell(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            logging.getLogger(__name__).warning(message)


@dataclass
class _Graph:
    replay: Callable[[], None]
    arguments: list[Tensor]
    """Where a replay reads them."""
    output: Tensor | None
    checks_left: int = CHECKED_REPLAYS

    def __call__(self, arguments: Sequence[Tensor]) -> Tensor | None:
        for own, given in zip(self.arguments, arguments, strict=True):
            own.copy_(given)
        self.replay()
        return None if self.output is None else self.output.clone()


class Program:
    """Calling it has the effect of calling `work`, on the stream that must be active. Each shape has its own graph."""

    def __init__(
        self,
        title: str,
        work: Callable[..., Tensor | None],
        *,
        state: Sequence[Tensor],
        network: PlacedNetwork,
        stream: CudaStream,
        trust: Trust,
    ) -> None:
        """`work` takes tensors, which it may use up. `state` is all else that it changes, and that matters later."""
        self._title, self._work, self._state = title, work, state
        self._network, self._stream, self._trust = network, stream, trust
        self._calls: dict[Hashable, int] = {}
        self._graphs: dict[Hashable, _Graph] = {}
        self._is_rehearsed = False
        self.is_refused = False
        """Whether the rehearsal has shown that it cannot be replayed."""

    @property
    def graphs(self) -> int:
        return len(self._graphs)

    def __call__(self, *arguments: Tensor) -> Tensor | None:
        if self.is_refused or self._trust.is_lost:
            return self._work(*arguments)
        shapes = tuple((argument.shape, argument.stride(), argument.dtype) for argument in arguments)
        if shapes not in self._graphs:
            self._calls[shapes] = self._calls.get(shapes, 0) + 1
            is_due = self._calls[shapes] > EAGER_CALLS
            graph = self._capture(arguments) if is_due and self._passes_rehearsal(arguments) else None
            if graph is None:
                return self._work(*arguments)
            self._graphs[shapes] = graph
        graph = self._graphs[shapes]
        return self._checked(graph, arguments) if graph.checks_left else graph(arguments)

    @contextmanager
    def _undone(self) -> Iterator[list[Tensor]]:
        """Gives a copy of the state, and puts it back afterwards."""
        before = [tensor.clone() for tensor in self._state]
        try:
            with self._stream.undoing_draws():
                yield before
        finally:
            for tensor, old in zip(self._state, before, strict=True):
                tensor.copy_(old)

    def _passes_rehearsal(self, arguments: Sequence[Tensor]) -> bool:
        if not self._is_rehearsed:
            work = partial(self._work, *(argument.clone() for argument in arguments))
            with self._undone():
                cause = rehearsal.obstacle(work, self._network.module, self._network.device)
            self._is_rehearsed = True
            if cause:
                self.is_refused = True
                self._trust.refuse(self._title, cause)
        return not self.is_refused

    def _capture(self, arguments: Sequence[Tensor]) -> _Graph | None:
        own_arguments = [argument.clone() for argument in arguments]
        with self._undone():
            try:
                replay, output = self._stream.capture(partial(self._work, *own_arguments))
            except Exception as error:  # noqa: BLE001 - the eager call that follows raises it, unless it is the capture's
                first_line = str(error).strip().partition("\n")[0]
                self._trust.lose(f"a capture failed ({type(error).__name__}: {first_line})")
                return None
        return _Graph(replay, own_arguments, output)

    def _checked(self, graph: _Graph, arguments: Sequence[Tensor]) -> Tensor | None:
        """Replays the graph, then does the same work eagerly from the same state. The eager result counts."""
        with self._undone() as before:
            replayed_output = graph(arguments)
            replayed = [tensor.clone() for tensor in self._state]
        output = self._work(*arguments)

        eager = list(self._state)
        if output is not None and replayed_output is not None:
            before = [*before, torch.zeros_like(output)]
            replayed.append(replayed_output)
            eager.append(output)
        tolerance = _TOLERANCES[self._network.precision]
        agreement = _agreement(before=before, replayed=replayed, eager=eager, tolerance=tolerance)
        if agreement is False:
            self._trust.lose(f"a replay differs from eager work ({self._title.lower()})")
        elif agreement:
            graph.checks_left -= 1
        return output


def _agreement(
    *, before: Sequence[Tensor], replayed: Sequence[Tensor], eager: Sequence[Tensor], tolerance: float
) -> bool | None:
    """Whether each replayed tensor is near its eager one. None if eager work has diverged, which shows nothing."""
    errors, limits = [], []
    for start, found, expected in zip(before, replayed, eager, strict=True):
        expected = expected.float()
        errors.append((found - expected).norm())
        limits.append(tolerance * (expected - start).norm() + _ROUNDING * expected.norm())
    error, limit = torch.stack(errors).cpu(), torch.stack(limits).cpu()
    if not limit.isfinite().all():
        return None
    return bool((error <= limit).all())
