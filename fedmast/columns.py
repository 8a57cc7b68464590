"""The names of the features, axes and events."""

FAMILIES = {
    "magnitude": ("norm", "dist_to_mean", "dist_to_baseline", "cos_to_mean"),
    "alignment": ("cos_to_others", "cos_to_baseline", "signature_cos", "head_sign_agreement"),
    "energy": ("head_norm", "layer4_norm", "head_share", "head_to_backbone", "head_share_x_kurtosis"),
    "shape": ("head_entropy", "head_top_sv", "layer4_skewness", "layer3_kurtosis", "backbone_kurtosis"),
    "cross-layer": ("layer4_cos_to_mean", "head_cos_to_others", "class_entropy", "layer4_peak"),
}
BANK = tuple(name for family in FAMILIES.values() for name in family)
"""The 22 features of the five families."""
TOP_SVS = ("layer2_top_sv", "layer3_top_sv", "layer4_top_sv")
ENTROPIES = ("layer2_entropy", "layer3_entropy", "layer4_entropy")
FEATURES = (*BANK, *TOP_SVS, *ENTROPIES, "stem_norm", "layer1_norm", "layer2_norm", "layer3_norm")
"""The columns of a round's feature table, in order."""

SIGNATURE = ("stem_norm", "layer1_norm", "layer2_norm", "layer3_norm", "layer4_norm", "head_norm")
"""An update's signature: the norms of its six stages."""
TRACKED = ("head_to_backbone", "head_share", "head_top_sv", "layer4_peak", "layer4_skewness")
"""The features of a client's trajectory."""
SQUEEZE_PAIRS = (
    ("dist_to_baseline", "layer4_norm"),
    ("cos_to_mean", "head_entropy"),
    ("head_share", "head_top_sv"),
    ("head_to_backbone", "backbone_kurtosis"),
)

AXES = ("round", "squeeze", "hist", "anchor", "traj", "momentum", "spectral")
"""Each has the columns `d_AXIS` (its value) and `t_AXIS` (its threshold)."""
EVENTS = ("bisection", "rescue", "inversion", "coalition", "spectral", "too_few")


def at(names: tuple[str, ...]) -> list[int]:
    """Where those features are in `FEATURES`."""
    return [FEATURES.index(name) for name in names]
