"""A stand-in for the streams, graphs and generators of `torch.cuda`. It does work at once, and checks their rules."""

import itertools
from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest import mock

import torch

from fl.training import cuda_stream
from tests.stand_ins.graph import Graph


class Generator:
    """All of them draw from the host's, so that a stand-in's dropout is the host's."""

    get_state = staticmethod(torch.get_rng_state)
    set_state = staticmethod(torch.set_rng_state)

    def clone_state(self):
        return Generator()

    def graphsafe_get_state(self):
        return Generator()

    def graphsafe_set_state(self, other):
        assert isinstance(other, Generator)


class Stream:
    device_index = 0

    def __init__(self, cuda):
        self._cuda = cuda
        self.is_joined = True
        """Whether the default stream waits for all of this one's work."""
        self.has_waited = False
        """Whether this one has waited for the default stream, since that last waited for this one."""

    def wait_stream(self, other):
        assert not self._cuda.capturing
        self._cuda.counts["waits"] += 1
        if self is self._cuda.default:
            other.is_joined, other.has_waited = True, False
        elif other is self._cuda.default:
            self.has_waited = True

    def synchronize(self):
        self._cuda.synchronize()


class CudaGraph:
    def __init__(self, cuda):
        self._cuda, self._graph, self._stream, self._pool = cuda, None, None, None

    def capture_begin(self, pool, capture_error_mode):
        cuda = self._cuda
        assert cuda.current is not cuda.default, "a capture needs a stream other than the default one"
        assert not cuda.capturing
        assert cuda.graphs_of_pool.get(pool) != 0, "a pool cannot be used once its last graph has gone"
        assert cuda.stream_of_pool.setdefault(pool, cuda.current) is cuda.current, "two streams would race for a pool"
        cuda.graphs_of_pool[pool] += 1
        cuda.counts["captures"] += 1
        self._stream, self._pool = cuda.current, pool
        cuda.capturing = self._graph = cuda.graph_class().__enter__()

    def capture_end(self):
        assert self._cuda.capturing is self._graph
        self._graph.__exit__(None, None, None)
        self._cuda.capturing = None
        if self._graph.is_spoilt:
            raise RuntimeError("operation failed due to a previous error during capture")

    def replay(self):
        assert self._graph is not None, "the graph has been reset"
        assert self._cuda.current is self._stream and not self._graph.is_spoilt
        self._cuda.counts["replays"] += 1
        self._graph.replay()

    def reset(self):
        self._cuda.graphs_of_pool[self._pool] -= 1
        self._graph = None


class Cuda:
    """What `fl.training.cuda_stream` sees in place of `torch.cuda`."""

    def __init__(self):
        self.counts = Counter()
        self.graph_class = Graph
        """A test may put a faulty one here."""
        self.default_generators = (Generator(),)
        self.default = self.current = Stream(self)
        self.streams = []
        self.most_unjoined = 0
        """The most streams that could have been at work together."""
        self.capturing = None
        self.graphs_of_pool, self.stream_of_pool = Counter(), {}
        self.graph_pool_handle = itertools.count(1).__next__

    def Stream(self, device):
        self.streams.append(Stream(self))
        return self.streams[-1]

    def CUDAGraph(self):
        return CudaGraph(self)

    def current_stream(self, device):
        return self.current

    @contextmanager
    def stream(self, stream):
        assert stream.has_waited, "a stream must wait for its inputs"
        earlier, self.current, stream.is_joined = self.current, stream, False
        self.most_unjoined = max(self.most_unjoined, self.unjoined())
        try:
            yield
        finally:
            self.current = earlier

    def unjoined(self):
        return sum(not stream.is_joined for stream in self.streams)

    def is_current_stream_capturing(self):
        return self.capturing is not None

    def synchronize(self, device=None):
        if self.capturing:
            self.capturing.is_spoilt = True
            raise RuntimeError("operation not permitted when stream is capturing")
        self.counts["synchronisations"] += 1

    def empty_cache(self):
        assert not self.capturing


@contextmanager
def stand_in_cuda(device_type):
    """Within, learners that are made for that kind of device replay graphs. Gives the `Cuda`."""
    cuda = Cuda()
    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(cuda_stream, "cuda", cuda))
        patches.enter_context(mock.patch.object(cuda_stream, "has_graphs", lambda device: device.type == device_type))
        patches.enter_context(mock.patch.object(torch.Tensor, "pin_memory", lambda tensor: tensor))
        for name in ("_cuda_clearCublasWorkspaces", "_cuda_endAllocateToPool"):
            patches.enter_context(mock.patch.object(torch._C, name, create=True))
        yield cuda
    assert not cuda.unjoined(), "results were handed out before their stream was waited for"
