"""The baselines, a file each."""

from fl.defense import Defense
from fl.defenses.alignins import AlignIns
from fl.defenses.fedavg import FedAvg
from fl.defenses.flame import Flame
from fl.defenses.multi_krum import MultiKrum
from fl.defenses.trimmed_mean import TrimmedMean

BASELINES: dict[str, type[Defense]] = {
    "fedavg": FedAvg,
    "multi-krum": MultiKrum,
    "trimmed-mean": TrimmedMean,
    "flame": Flame,
    "alignins": AlignIns,
}
