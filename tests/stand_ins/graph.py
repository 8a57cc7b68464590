"""A stand-in for a CUDA graph. Like one, a replay has the addresses, shapes and Python numbers of its capture."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

from tests.stand_ins.device import HOST, _there, _to_host

aten = torch.ops.aten
READS_BACK = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten._unique2}


def _in_host_memory(value):
    """With the address and shape that it has now."""
    if isinstance(value, torch.Tensor):
        return _to_host(value) if _there(value) else value.detach()
    return HOST if isinstance(value, torch.device) else value


class Graph(TorchDispatchMode):
    """`with Graph() as graph: step()`, then `graph.replay()`. Unlike CUDA's, the capture also does the work once."""

    def __init__(self):
        super().__init__()
        self.calls = []
        self.is_spoilt = False

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.overloadpacket in READS_BACK:
            self.is_spoilt = True
            raise RuntimeError(f"{op} reads from the device, which a capture forbids")
        result = op(*args, **(kwargs or {}))
        if not op.is_view and torch.Tag.inplace_view not in op.tags:
            with _disable_current_modes():
                self.calls.append((op, *tree_map(_in_host_memory, (args, kwargs or {}, tree_leaves(result)))))
        return result

    @torch.no_grad()
    def replay(self):
        """No mode sees its operations, just as the host does not see those of a real one."""
        with _disable_current_modes():
            for op, args, kwargs, captured in self.calls:
                for old, new in zip(captured, tree_leaves(op(*args, **kwargs)), strict=True):
                    if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                        old.copy_(new)
