"""That the benchmarks measure what they say. Nothing here is timed, and no peer need be installed."""

import json
import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

from benchmarks import instructions
from benchmarks.breakdown import Profile
from benchmarks.peers import run_together
from fl.model import Network
from fl.randomness import Stream
from fl.recipes import BenignTraining
from fl.training.learner import Learner
from fl.vision.resnet import TinyResNet18
from tests.support import colour_data, default_kernels, described, square

ROOT, STREAM = Path(__file__).parents[1], Stream.of("test")
needs_lanes = pytest.mark.skipif(default_kernels() != "lanes", reason="it needs AVX2")


def learner_and_weights(width=8):
    network = Network(TinyResNet18(width=width), described())
    return Learner(network, colour_data(), torch.device("cpu")), network.random_weights(STREAM)


@pytest.fixture
def peer(tmp_path, monkeypatch):
    """The module `tensor_task`, set to work on the data and weights of `learner_and_weights(width=4)`."""
    learner, weights = learner_and_weights(width=4)
    images, labels = (tensor.numpy() for tensor in learner.data.train)
    arrays = {"train_images": images, "train_labels": labels, "test_images": images, "test_labels": labels}
    safetensors.numpy.save_file(arrays, tmp_path / "data")
    (tmp_path / "weights").write_bytes(learner.network.serialise(weights))
    work = {"data": str(tmp_path / "data"), "weights": str(tmp_path / "weights"), "width": 4}
    (tmp_path / "work.json").write_text(json.dumps(work | asdict(learner.data.description.modality)))
    monkeypatch.setenv("PEER_WORK", str(tmp_path / "work.json"))
    monkeypatch.syspath_prepend(ROOT / "benchmarks" / "peer")
    import tensor_task

    yield tensor_task
    del sys.modules["tensor_task"], sys.modules["peer_task"]


def test_a_peer_evaluates_the_same_network_on_the_same_inputs(peer):
    learner, weights = learner_and_weights(width=4)
    trigger, (images, labels) = square(learner.data.description), learner.data.test
    clean = learner.placed.modality.decode(images)
    ours = {"mta": clean, "asr": trigger.stamp(clean[labels != trigger.target])}
    for measure, (inputs, _) in peer.test_sets().items():
        expected = learner.predict(weights, ours[measure])
        torch.testing.assert_close(peer.first_net().eval()(inputs), expected, rtol=1e-3, atol=1e-4)


def test_a_peer_makes_the_same_update_from_the_same_batches(peer):
    learner, weights = learner_and_weights(width=4)
    recipe, samples = BenignTraining(epochs=(1,), lr=(1e-3,)).draw(STREAM), np.arange(100)
    batches = learner.batches(samples, recipe, STREAM.sub("epoch", 0))
    net = peer.first_net()
    peer.task.train(net, [((inputs - 0.5) / 0.25, labels) for inputs, labels in batches], epochs=1, lr=1e-3)
    theirs, ours = learner.layout.flatten(net.state_dict()), learner.train(weights, samples, recipe, STREAM)
    assert (theirs.params - ours.params).norm() < 0.02 * (ours.params - weights.params).norm()
    torch.testing.assert_close(theirs.buffers, ours.buffers, rtol=1e-3, atol=1e-4)
    assert [len(labels) for _, labels in peer.Batches(samples.tolist())] == [64, 36]


def test_a_peers_process_that_fails_ends_those_that_wait_for_it(tmp_path):
    waiting, failing = ([sys.executable, "-c", code] for code in ("import signal; signal.pause()", "exit('no data')"))
    with pytest.raises(RuntimeError, match="no data"):
        run_together([waiting, failing], dict(os.environ), tmp_path)


@needs_lanes
def test_the_profile_meets_each_kind_of_work_in_a_training():
    (learner, weights), profile = learner_and_weights(), Profile()
    with profile.watching():
        learner.train(weights, np.arange(66), BenignTraining(epochs=(1,)).draw(STREAM), STREAM)
    kinds = {kind for _, kind in profile.spent}
    assert {"convolutions", "BatchNorm, ReLU and sums", "augmentation", "packing into lanes", "optimiser"} < kinds
    assert "short batches on torch's kernels" in kinds


@needs_lanes
def test_the_limit_to_avx2_reaches_torch_and_the_lanes():
    ask = (
        "from benchmarks import instructions; instructions.limit_to_avx2(); "
        "from fl.vision.lanes.vectors import REGISTER; "
        "print(instructions.in_use(), REGISTER, instructions.precisions('cpu'))"
    )
    free = {name: value for name, value in os.environ.items() if name not in instructions.AVX2_ALONE}
    assert subprocess.check_output([sys.executable, "-c", ask], cwd=ROOT, env=free, text=True) == "AVX2 8 ['fp32']\n"
