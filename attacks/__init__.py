"""Backdoor attacks, a file each. The defaults are those of FedMAST's paper."""

from attacks.badnets import BadNets
from attacks.bc_layers import BcLayers
from attacks.constrain_and_scale import ConstrainAndScale
from attacks.covert_layers import CovertLayers
from attacks.dba import Dba
from attacks.lga import Lga
from attacks.neurotoxin import Neurotoxin
from attacks.threedfed import ThreeDFed
from fl.attack import NoAttack, Threat

ATTACKS: dict[str, type[Threat]] = {
    "none": NoAttack,
    "badnets": BadNets,
    "constrain-and-scale": ConstrainAndScale,
    "neurotoxin": Neurotoxin,
    "dba": Dba,
    "3dfed": ThreeDFed,
    "bc-layers": BcLayers,
    "lga": Lga,
    "covert-layers": CovertLayers,
}
