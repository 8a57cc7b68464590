"""The baselines, a file each."""

from typing import Any

from fl.defense import Defense
from fl.defenses.alignins import AlignIns
from fl.defenses.bulyan import Bulyan
from fl.defenses.deepsight import DeepSight
from fl.defenses.fedavg import FedAvg
from fl.defenses.flame import Flame
from fl.defenses.fltrust import FlTrust
from fl.defenses.foolsgold import FoolsGold
from fl.defenses.median import Median
from fl.defenses.multi_krum import MultiKrum
from fl.defenses.multi_metrics import MultiMetrics
from fl.defenses.norm_clip import NormClip
from fl.defenses.rfa import Rfa
from fl.defenses.rlr import Rlr
from fl.defenses.trimmed_mean import TrimmedMean

BASELINES: dict[str, type[Defense]] = {
    "fedavg": FedAvg,
    "multi-krum": MultiKrum,
    "trimmed-mean": TrimmedMean,
    "flame": Flame,
    "alignins": AlignIns,
    "median": Median,
    "bulyan": Bulyan,
    "norm-clip": NormClip,
    "rfa": Rfa,
    "rlr": Rlr,
    "foolsgold": FoolsGold,
    "fltrust": FlTrust,
    "multi-metrics": MultiMetrics,
    "deepsight": DeepSight,
}
VARIANTS: dict[str, dict[str, Any]] = {
    "krum": {"use": "multi-krum", "keep": 1},
    "weak-dp": {"use": "norm-clip", "noise": 0.005},
}
