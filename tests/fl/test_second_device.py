"""Without a GPU: a stand-in device that refuses what CUDA would refuse, and computes the host's values."""

import os
import subprocess
import sys
from pathlib import Path

SCRIPT = """
from attacks import ATTACKS
from fl.defenses.fedavg import FedAvg
from fl.federation.loop import federate
from fl.federation.settings import Federation
from fl.recipes import BenignTraining, Pretraining
from fl.vision.small_cnn import SmallCnn
from tests.stand_ins.device import install

BRIEF = {"start": 1, "pool": 4, "epochs": 1, "trigger_epochs": 1, "unlearn_epochs": 1, "steps": 1, "proxies": 3}
federation = Federation(
    dataset="digits",
    clients=60,
    clients_per_round=5,
    rounds=2,
    client=BenignTraining(epochs=1, batch_size=16),
    pretrain=Pretraining(max_steps=3),
)

def outcomes(device):
    found = {}
    for name, kind in ATTACKS.items():
        attack = kind(**{key: value for key, value in BRIEF.items() if key in kind.model_fields})
        *_, last = federate(federation, SmallCnn(width=4), attack, FedAvg(), device=device)
        found[name] = last.record.weights_hash, last.measures.mta, last.measures.asr, last.measures.asr_floor
    return found

on_host = outcomes("cpu")
device, counts = install()  # for the rest of the process
elsewhere = outcomes(str(device))
print([name for name in on_host if elsewhere[name] != on_host[name]], counts["operations"] > 10_000)
"""


def test_every_attack_keeps_to_its_device_and_gives_the_hosts_results():
    environment = os.environ | {"FEDMAST_KERNELS": "torch"}
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=root, env=environment, capture_output=True, text=True)
    assert done.stdout == "[] True\n", done.stderr
