"""The features are the same wherever their parts are computed."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

import fedmast
from attacks.badnets import BadNets
from fedmast import FedMast
from fedmast.columns import FEATURES
from fedmast.extraction import extract, measure
from fedmast.observer import FeatureLog
from fl.combine import weighted_step
from fl.defense import Defense, Round, Verdict
from fl.federation.loop import federate
from fl.federation.settings import Federation
from fl.recipes import BenignTraining
from fl.vision.resnet import TinyResNet18
from orchestrator.checks.defenses import sample_round


class AveragesAfterAskingFedMast(Defense):
    def aggregate(self, round, state):
        plain = Round(
            round.number, round.clients, round.samples, round.updates, round.buffers, round.layout, round.stream
        )
        return Verdict(
            weighted_step(round, round.samples), columns=FedMast(history="rolling").aggregate(plain, {}).columns
        )


def test_features_from_the_jobs_have_the_bits_of_those_from_a_plain_round():
    federation = Federation(dataset="digits", clients=30, rounds=1, init="random", client=BenignTraining(epochs=1))
    parts = federation, TinyResNet18(width=4), BadNets(pool=4, epochs=1)
    *_, observed = federate(*parts, AveragesAfterAskingFedMast(), observer=FeatureLog())
    *_, defended = federate(*parts, FedMast(history="rolling"))
    for name in FEATURES:
        np.testing.assert_array_equal(observed.record.observed[name], observed.record.columns[name], err_msg=name)
        np.testing.assert_array_equal(defended.record.columns[name], observed.record.columns[name], err_msg=name)


def test_the_features_that_can_be_differentiated_are_the_defenses():
    round = sample_round(0, 1)
    wide = round.updates.double().requires_grad_()
    found = measure(wide, mean=wide.mean(0), count=len(round), baseline=wide[0].detach() + 1, layout=round.layout)
    np.testing.assert_allclose(found.detach(), extract(round.updates, round.layout, wide[0].detach() + 1), rtol=1e-6)


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    with threadpool_limits(2, "blas"):
        yield
    torch.set_num_threads(before)


def test_the_library_leaves_the_callers_threads_alone_and_gives_a_runs_values(two_threads):
    round = sample_round(0, 1)
    updates = [round.layout.params.views(update) for update in round.updates]
    settings = threadpool_info(), torch.get_num_threads()
    threaded = fedmast.features(updates)
    assert (threadpool_info(), torch.get_num_threads()) == settings
    with threadpool_limits(1):
        alone = fedmast.features(updates)
    np.testing.assert_allclose([*threaded.values()], [*alone.values()], rtol=1e-6)


ON_A_SECOND_DEVICE = """
import numpy as np
from attacks.badnets import BadNets
from fedmast import FedMast
from fedmast.columns import FEATURES
from fl.federation.loop import federate
from fl.federation.settings import Federation
from fl.recipes import BenignTraining
from fl.vision.small_cnn import SmallCnn
from tests.stand_ins.device import install

devices = set()

class Watched(FedMast):
    def summarise_update(self, update, layout):
        devices.add(update.device.type)
        return super().summarise_update(update, layout)

def last_record(device):
    federation = Federation(
        dataset="digits", clients=60, clients_per_round=5, rounds=3, init="random", client=BenignTraining(epochs=1)
    )
    devices.clear()
    attack, defense = BadNets(pool=4, epochs=1), Watched(history="rolling")
    *_, last = federate(federation, SmallCnn(width=4), attack, defense, device=device)
    return last.record

on_host = last_record("cpu")
elsewhere = last_record(str(install()[0]))
for name in FEATURES:
    np.testing.assert_allclose(elsewhere.columns[name], on_host.columns[name], rtol=1e-6, err_msg=name)
print(devices, elsewhere.weights_hash == on_host.weights_hash)
"""


def test_summaries_are_made_on_the_clients_device_with_the_hosts_values():
    environment = os.environ | {"FEDMAST_KERNELS": "torch"}
    command, root = [sys.executable, "-c", ON_A_SECOND_DEVICE], Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    assert done.stdout == "{'standin'} True\n", done.stderr
