"""Dividing any network's parameters into six stages, from the stem to the head."""

from collections.abc import Iterable, Mapping

from torch import nn

from fl.weights import STAGES, trained_shapes

_CUSTOMARY_NAMES = {"conv1": "stem", "bn1": "stem", "fc": "head"}
"""What torchvision calls the modules of those stages."""
_BODY = STAGES[1:-1]


def by_name(parameter: str) -> str:
    """The stage that a parameter's outermost module is named after. It may be no stage at all."""
    module = parameter.partition(".")[0]
    return _CUSTOMARY_NAMES.get(module, module)


def are_named(parameters: Iterable[str]) -> bool:
    """Whether the network's own names give every parameter a stage."""
    return all(by_name(parameter) in STAGES for parameter in parameters)


def by_depth(shapes: Mapping[str, tuple[int, ...]], classes: int | None = None) -> dict[str, str]:
    """Each parameter's stage, from the parameters' shapes in the order of their use.

    A *layer* is a weight matrix with the vectors after it, such as its bias and normalisation. The head begins at the
    last layer with a row for each class, or else at the last layer. The first layer is the stem, and those between are
    shared out evenly.
    """
    layers = _layers(shapes)
    head = len(layers) - 1
    for depth, layer in enumerate(layers):
        if any(len(shapes[name]) >= 2 and shapes[name][0] == classes for name in layer):
            head = depth
    stages: dict[str, str] = {}
    for depth, layer in enumerate(layers):
        stages |= dict.fromkeys(layer, _stage_at(depth, head))
    return stages


def _layers(shapes: Mapping[str, tuple[int, ...]]) -> list[list[str]]:
    layers: list[list[str]] = [[]]
    has_matrix = False
    for name, shape in shapes.items():
        if len(shape) >= 2 and has_matrix:
            layers.append([])
        has_matrix |= len(shape) >= 2
        layers[-1].append(name)
    return layers


def _stage_at(depth: int, head: int) -> str:
    if depth >= head:
        return "head"
    if depth == 0:
        return "stem"
    # Counted back from the head, so that a shallow network fills the last stages, of which most features speak.
    layers_after, body_layers = head - 1 - depth, head - 1
    return _BODY[-1 - layers_after * len(_BODY) // max(body_layers, len(_BODY))]


def of_module(module: nn.Module) -> dict[str, str]:
    """For a network that cannot be run here: by its names if those tell, else by the order of its definition."""
    shapes = trained_shapes(module)
    if are_named(shapes):
        return {name: by_name(name) for name in shapes}
    return by_depth(shapes)
