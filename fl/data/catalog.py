"""The built-in data sets. Planning needs only these facts, not the data."""

from dataclasses import dataclass

from fl.images import Augmentation

COLOUR = Augmentation(padding=4, flip=True, jitter=0.1, hue=0.05)
GREY = Augmentation(padding=2)
SMALLEST_SIDE, LARGEST_SIDE = 8, 256


@dataclass(frozen=True)
class Facts:
    shape: tuple[int, int, int]
    """Channels, height and width."""
    classes: int
    samples: int
    """Size of the training split."""
    owners: int = 0
    """How many natural clients (writers) the training split has; 0 if it has none."""


@dataclass(frozen=True)
class BuiltIn:
    about: str
    facts: Facts
    augmentation: Augmentation
    statistics: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    """Each channel's customary mean and standard deviation; else the training split's are used."""


BUILT_IN = {
    "digits": BuiltIn("scikit-learn's 8x8 digits; needs no download", Facts((1, 8, 8), 10, 1438), Augmentation()),
    "cifar10": BuiltIn(
        "CIFAR-10 (Krizhevsky, 2009)",
        Facts((3, 32, 32), 10, 50_000),
        COLOUR,
        ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)),
    ),
    "cifar100": BuiltIn("CIFAR-100 (Krizhevsky, 2009)", Facts((3, 32, 32), 100, 50_000), COLOUR),
    "mnist": BuiltIn("MNIST (LeCun et al., 1998)", Facts((1, 28, 28), 10, 60_000), GREY),
    "fashion-mnist": BuiltIn("Fashion-MNIST (Xiao et al., 2017)", Facts((1, 28, 28), 10, 60_000), GREY),
    "emnist": BuiltIn("EMNIST-Balanced (Cohen et al., 2017)", Facts((1, 28, 28), 47, 112_800), GREY),
    # The size of FEMNIST's training split depends on the held-out writers; this is an estimate.
    "femnist": BuiltIn(
        "FEMNIST (Caldas et al., 2018), a client for each writer", Facts((1, 28, 28), 62, 733_000, 3238), GREY
    ),
}


def family(name: str) -> BuiltIn | None:
    """The built-in data set that `name` is, or is a copy of, as `cifar10-jpeg` is of `cifar10`."""
    return next((known for key, known in BUILT_IN.items() if f"{name}-".startswith(f"{key}-")), None)
