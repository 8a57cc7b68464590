"""The one seam to CUDA's streams and graphs."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import torch
from torch import Tensor, cuda

Output = TypeVar("Output")


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


class CudaStream:
    """A queue of work that a GPU runs beside other such queues, and the graphs that are captured on it.

    Those graphs share one pool of memory for their intermediate results. So they must be replayed on this stream
    alone, and each may overwrite another's output.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = cuda.Stream(device)
        self._default_generator = cuda.default_generators[self._stream.device_index]
        self._generator = self._default_generator.clone_state()
        self._pool = cuda.graph_pool_handle()
        self._graphs: list[cuda.CUDAGraph] = []
        """They all live as long as the pool: torch refuses a pool whose last graph has gone."""

    @contextmanager
    def active(self) -> Iterator[None]:
        """Work queued within goes to this stream, behind all that the caller's stream has now. See `join`.

        Random draws go on from the default generator's position, but in a state of this stream's own. In older
        versions of torch, all graphs of one state read their seed from one tensor, which two streams would race for.
        """
        self._stream.wait_stream(cuda.current_stream(self._device))
        callers = self._default_generator.graphsafe_get_state()
        self._generator.set_state(callers.get_state())
        self._default_generator.graphsafe_set_state(self._generator)
        try:
            with cuda.stream(self._stream):
                yield
        finally:
            self._default_generator.graphsafe_set_state(callers)
            callers.set_state(self._generator.get_state())

    def join(self) -> None:
        """Make the caller's stream wait for this one. Until then, tensors that both use must not be read or freed."""
        cuda.current_stream(self._device).wait_stream(self._stream)

    def upload(self, tensor: Tensor) -> Tensor:
        """From the host, without waiting for the stream's earlier work, as a copy from pageable memory would."""
        return tensor.pin_memory().to(self._device, non_blocking=True)

    @contextmanager
    def undoing_draws(self) -> Iterator[None]:
        """Afterwards torch's generators, on the host and on the device, are where they were."""
        position = self._default_generator.get_state()
        try:
            with torch.random.fork_rng(devices=[]):
                yield
        finally:
            self._default_generator.set_state(position)

    def capture(self, work: Callable[[], Output]) -> tuple[Callable[[], None], Output]:
        """Record `work` without doing it. Returns what replays it, and the output that each replay fills.

        The stream must be active, and must have done such work before, so that libraries have set themselves up.
        After an error it still serves for work, but not for another capture.
        """
        graph = cuda.CUDAGraph()
        self._graphs.append(graph)
        # `torch.cuda.graph` would empty the allocator's cache each time, and stay on its stream after an error.
        with _without_collection(), _fresh_blas_workspaces():
            try:
                graph.capture_begin(pool=self._pool, capture_error_mode="thread_local")
                output = work()
                graph.capture_end()
            except BaseException:
                self._abandon(graph)
                raise
        cuda.synchronize(self._device)  # torch sets a graph's seed up on some other stream
        return graph.replay, output

    def _abandon(self, graph: cuda.CUDAGraph) -> None:
        if cuda.is_current_stream_capturing():
            with suppress(RuntimeError):  # it only reports that an earlier error has spoilt the capture
                graph.capture_end()
        # Older versions of torch leave the generator and the allocator in the midst of a capture that failed.
        self._generator = self._generator.clone_state()
        self._default_generator.graphsafe_set_state(self._generator)
        with suppress(RuntimeError):  # it has been ended already
            torch._C._cuda_endAllocateToPool(self._stream.device_index, self._pool)

    def forget_graphs(self) -> None:
        """None of them may be replayed afterwards. Their memory goes back to the device."""
        self._stream.synchronize()
        for graph in self._graphs:
            graph.reset()
        self._graphs.clear()
        self._pool = cuda.graph_pool_handle()
        cuda.empty_cache()


@contextmanager
def _without_collection() -> Iterator[None]:
    """The collector might destroy some other graph, which is forbidden during a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _fresh_blas_workspaces() -> Iterator[None]:
    """So that a graph's cuBLAS workspace lies in its own pool, and no other work takes it over.

    torch keeps one for each stream, and frees it when any graph of that stream is destroyed, though others still
    point to it. It also hands the same 32 streams out again and again, so that graph may be another network's.
    """
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()
