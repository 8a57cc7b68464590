"""Named settings of the attacks, which every grid has."""

from typing import Any

VARIANTS: dict[str, dict[str, Any]] = {
    # As each attack's own authors released it.
    "constrain-and-scale-authors": {
        "use": "constrain-and-scale",
        "clamp": "off",
        "clip_gradient": "off",
        "penalty": "norm",
        "weight": 0.3,
        "scale": "replace",
    },
    "neurotoxin-authors": {"use": "neurotoxin", "frozen": 0.05, "epochs": 10, "bound": "benign"},
    "lga-authors": {
        "use": "lga",
        "tau": 1.0,
        "epochs": 6,
        "lr": 0.1,
        "keep_momentum": True,
        "buffers": "bounded",
        "poison": 0.5,
    },
    "dba-authors": {"use": "dba", "lr": "half-benign"},
    "dba-single-shot": {"use": "dba", "lr": "half-benign", "single_shot": True, "budget": 1, "scale": "replace"},
    "bc-layers-authors": {"use": "bc-layers", "proxy_recipe": "benign"},
    "covert-layers-authors": {"use": "covert-layers", "proxy_recipe": "benign"},
    "3dfed-authors": {
        "use": "3dfed",
        "masks": "head",
        "max_scale": 5.0,
        "indicators": "last-conv",
        "decoys": 0,
        "decoy_recipe": "benign",
    },
    "model-replacement": {"use": "pgd", "bound": "off", "scale": "replace"},
    # What FedMAST's paper leaves open or overlooks.
    "lga-reset": {"use": "lga", "reset_after": 4},
    "lga-sybils": {"use": "lga", "sybils": 60},
    "lga-few-samples": {"use": "lga", "max_samples": 128},
}
