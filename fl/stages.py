"""Dividing any network's parameters into six stages, from the stem to the head."""

from collections.abc import Iterable, Mapping

from torch import nn

from fl.weights import STAGES, trained_shapes

Shapes = Mapping[str, tuple[int, ...]]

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


def by_depth(shapes: Shapes, logits: int | None = None) -> dict[str, str]:
    """Each parameter's stage, from the parameters' shapes in the order of their use.

    A *block* is a weight matrix with the vectors after it, such as its bias and normalisation. The head begins at the
    last block whose matrix has a row for each logit; if none has, there is no head. The first block is the stem, and
    those between are shared out evenly. Without a count of logits, the last block is the head.
    """
    blocks = _blocks(shapes)
    head = len(blocks) - 1 if logits is None else _head_depth(blocks, shapes, logits)
    stages: dict[str, str] = {}
    for depth, block in enumerate(blocks):
        stages |= dict.fromkeys(block, _stage_at(depth, head))
    return stages


def _is_matrix(shape: tuple[int, ...]) -> bool:
    """A gain of the shape `[rows, 1]` or a token of the shape `[1, 1, width]` is only a vector."""
    return sum(size > 1 for size in shape) >= 2


def _blocks(shapes: Shapes) -> list[list[str]]:
    blocks: list[list[str]] = [[]]
    has_seen_matrix = False
    for name, shape in shapes.items():
        if _is_matrix(shape):
            if has_seen_matrix:
                blocks.append([])
            has_seen_matrix = True
        blocks[-1].append(name)
    return blocks


def _head_depth(blocks: list[list[str]], shapes: Shapes, logits: int) -> int:
    """Past the last block if there is no head."""
    for depth in reversed(range(len(blocks))):
        if any(_is_matrix(shapes[name]) and shapes[name][0] == logits for name in blocks[depth]):
            return depth
    return len(blocks)


def _stage_at(depth: int, head: int) -> str:
    if depth >= head:
        return "head"
    if depth == 0:
        return "stem"
    # Counted back from the head, so that a shallow network fills the last stages, of which most features speak.
    blocks_a_stage = max(1, (head - 1) / len(_BODY))
    stages_before_head = int((head - 1 - depth) / blocks_a_stage)
    return _BODY[-1 - stages_before_head]


def of_module(module: nn.Module) -> dict[str, str]:
    """For a network that cannot be run here: by its names if those tell, else by the order of its definition."""
    shapes = trained_shapes(module)
    if are_named(shapes):
        return {name: by_name(name) for name in shapes}
    return by_depth(shapes)
