"""What must not be replayed runs eagerly, and a faulty graph is found out."""

from dataclasses import replace
from functools import partial, wraps

import pytest
import torch
from torch import nn

from fl.recipes import is_pure, pure
from fl.training.rehearsal import obstacle
from fl.vision.triggers import Patch
from orchestrator.checks.bench import digits
from tests.fl.graphs.support import RECIPE, new_learner, trained, training
from tests.stand_ins.cuda import stand_in_cuda
from tests.stand_ins.graph import Graph
from tests.support import TINY, column, hashes, run_grid, square


def late_change(part):
    """A recipe with a closure whose behaviour changes after more calls than any check makes."""
    calls = []

    def factor():
        calls.append(None)
        return 1.0 if len(calls) < 9 else 0.5

    class Fading(Patch):
        def stamp(self, pixels):
            return factor() * super().stamp(pixels)

    changes = {
        "loss": {"loss": lambda cross_entropy, update: factor() * cross_entropy},
        "projection": {"project": lambda update: factor() * update, "epochs": 10},
        "trigger": {"patch": Fading(*square(digits().description)), "poison": 0.5},
    }
    return replace(RECIPE, **changes[part])


@pytest.mark.parametrize("part", ["loss", "projection", "trigger"])
def test_a_closure_is_never_replayed_and_the_log_says_so(eager, replaying, cuda, caplog, part):
    assert trained(replaying, training(eager, late_change(part))) == trained(eager, training(eager, late_change(part)))
    assert not cuda.counts["captures"]
    assert "not marked as pure" in caplog.text
    trained(replaying, training(eager))
    assert replaying.take_kernels() == "torch"
    trained(replaying, training(eager))
    assert replaying.take_kernels() == "graphs"


def test_a_function_with_enclosing_variables_cannot_be_pure_and_a_wrapper_is_not():
    weight = 2
    with pytest.raises(TypeError, match="enclosing"):
        pure(lambda cross_entropy, update: weight * cross_entropy)
    assert not is_pure(wraps(Patch.stamp)(lambda *args: weight))


def test_a_hook_or_an_attribute_that_an_attack_sets_on_the_network_takes_effect(eager, replaying):
    before = trained(replaying, training(eager))
    for learner in (eager, replaying):
        learner.network.module[4].p = 0.1
    changed = trained(replaying, training(eager))
    assert before != changed == trained(eager, training(eager))
    for learner in (eager, replaying):
        learner.network.module[4].p = 0.3
        learner.network.module[1].register_forward_hook(lambda module, inputs, output: output.tanh())
    assert before != trained(replaying, training(eager)) == trained(eager, training(eager))


@pytest.mark.parametrize(
    ("layer", "cause"),
    [("Reads", "waits for a value"), ("Counts", "its own attributes"), ("Tosses", "Python's"), ("Owns", "of its own")],
)
def test_a_network_that_python_steers_runs_eagerly_without_a_capture(caplog, layer, cause):
    eager = new_learner(layer)
    with stand_in_cuda("cpu") as cuda:
        replaying = new_learner(layer)
        assert trained(replaying, training(eager)) == trained(eager, training(eager))
    assert (cuda.counts["captures"], replaying.take_kernels()) == (0, "torch")
    assert cause in caplog.text


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        (lambda x: x + torch.ones(3).to(x.device), "copies"),
        (lambda x: x[torch.tensor([0, 1])], "copies"),
        (lambda x: x * torch.rand(()), "on the host"),
        (lambda x: x.index_put((x > 0,), x[0]), "waits"),
        (lambda x: x[x.long()] * torch.tensor(2.0) + torch.rand_like(x), None),
    ],
)
def test_a_rehearsal_sees_what_involves_the_host(work, cause):
    device = torch.device("meta")
    found = obstacle(partial(work, torch.ones(3, device=device)), nn.Identity(), device)
    assert found is None if cause is None else cause in found


class Forgetful(Graph):
    """It leaves its last operation out."""

    def __exit__(self, *args):
        del self.calls[-1]
        return super().__exit__(*args)


class Stale(Graph):
    """It is right once, and then keeps its first batch."""

    def replay(self):
        super().replay()
        self.calls = [call for call in self.calls if call[0] is not torch.ops.aten.index_select.default]


class Failing(Graph):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten.addcmul_.default:  # a step's last operation
            self.is_spoilt = True
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing\nand much more")
        return super().__torch_dispatch__(op, types, args, kwargs)


@pytest.mark.parametrize(("faulty", "cause"), [(Forgetful, "differs"), (Stale, "differs"), (Failing, "not permitted")])
def test_a_faulty_graph_changes_no_result_and_is_reported_once(eager, replaying, cuda, caplog, faulty, cause):
    cuda.graph_class = faulty
    trainings = [training(eager, client=client) for client in range(3)]
    for _ in range(2):
        assert trained(replaying, *trainings) == trained(eager, *trainings)
        assert replaying.take_kernels() == "torch"
    assert [cause in message for message in caplog.messages] == [True]
    assert not replaying.replicas and not cuda.graphs_of_pool.total()


def test_a_training_that_diverges_neither_proves_nor_condemns_a_graph(eager, replaying, cuda, caplog):
    cuda.graph_class = Stale
    (weights,) = replaying.trainer.train([training(eager, replace(RECIPE, lr=float("inf")))])
    assert not weights.is_finite() and not caplog.messages
    assert trained(replaying, training(eager)) == trained(eager, training(eager))
    assert "differs" in caplog.text


def test_a_run_records_graphs_or_their_failure_and_has_the_same_hashes(tmp_path, monkeypatch):
    monkeypatch.setattr("tests.support.TINY", TINY.replace("width = 4", "width = 2"))  # which lanes do not serve
    grid = "[matrix]\ndefense = 'fedavg'\nrounds = 1\ninit = 'random'\nclient.batch_size = 16"
    run_grid(tmp_path, grid, out="eager")
    with stand_in_cuda("cpu") as cuda:
        run_grid(tmp_path, grid, "--streams", "3", out="replayed")
        assert cuda.most_unjoined == 3
        cuda.graph_class = Forgetful
        run_grid(tmp_path, grid, "--streams", "6", out="fallen")
        monkeypatch.setenv("FEDMAST_KERNELS", "torch")
        cuda.counts.clear()
        run_grid(tmp_path, grid, out="off")
        assert not cuda.counts
    for folder, kernels in {"replayed": "graphs", "fallen": "torch", "off": "torch"}.items():
        assert hashes(tmp_path / folder) == hashes(tmp_path / "eager")
        assert list(column(tmp_path / folder, "rounds", "kernels").values()) == [[None, kernels]]
