import os
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.engine import resources
from orchestrator.engine.resources import Node, Workload


@given(
    st.lists(st.tuples(st.integers(1, 64), st.integers(0, 8)), min_size=1, max_size=4),
    st.none() | st.integers(1, 200),
)
def test_the_actors_shares_always_fit_their_nodes(shapes, wanted):
    nodes = [Node(cpus, gpus, 64 << 30, str(n)) for n, (cpus, gpus) in enumerate(shapes)]
    placements = resources.place_clients(nodes, "cpu", Workload(runs_at_once=100), wanted)
    assert len(placements) == wanted or (
        wanted is None and {placement.node for placement in placements} == {node.id for node in nodes}
    )
    for node in nodes:
        here = [placement for placement in placements if placement.node == node.id]
        assert sum(placement.cpus for placement in here) <= node.cpus + 1e-9
        if here and node.gpus:  # Ray does not split a share over two GPUs
            assert int(1 / here[0].gpus + 1e-9) * node.gpus >= len(here)


@pytest.mark.parametrize(
    ("visible", "count"), [("", 0), ("2,3", 2), ("GPU-8932f937,GPU-11aa", 2), ("MIG-4b5c", 1), ("NoDevFiles", 0)]
)
def test_ray_is_sized_by_the_allocation_and_the_visible_gpus(monkeypatch, visible, count):
    for name, value in {"CUDA_VISIBLE_DEVICES": visible, "SLURM_CPUS_ON_NODE": "1", "SLURM_MEM_PER_CPU": "900"}.items():
        monkeypatch.setenv(name, value)
    assert (node := resources.this_node()) == Node(1, count, 900 << 20)
    assert resources.object_store_size(node, Workload()) < node.memory / 4
    assert os.environ["CUDA_VISIBLE_DEVICES"] == visible


GIB = 1 << 30


@given(st.integers(1, 128), st.integers(4, 512), st.integers(0, 8 * GIB), st.integers(0, 16 * GIB))
def test_the_default_actors_fit_the_nodes_memory_if_one_of_each_does(cpus, gibibytes, client, server):
    node = Node(cpus, 0, gibibytes * GIB)
    workload = Workload(100, 10, resources.PROCESS_MEMORY + client, resources.PROCESS_MEMORY + server, server // 3)
    clients = len(resources.place_clients([node], "cpu", workload, None))
    runs = resources.count_aggregators([node], clients, workload)
    used = resources.DRIVER_MEMORY + clients * workload.client_memory + runs * workload.run_memory
    assert used <= max(node.memory, workload.least_memory)
    assert clients == cpus or used + workload.client_memory > node.memory


def test_the_object_store_holds_a_round_of_large_updates(monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: mock.Mock(free=64 * GIB))
    node = Node(2, 0, 64 * GIB)
    assert resources.object_store_size(node, Workload()) == 2 * GIB
    assert 5 * GIB < resources.object_store_size(node, Workload(message_memory=5 * GIB)) < 8 * GIB
