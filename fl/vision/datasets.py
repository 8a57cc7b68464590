"""How image data sets are augmented and normalised."""

from fl.vision.augmentation import Augmentation

SMALLEST_SIDE, LARGEST_SIDE = 8, 256

COLOUR = Augmentation(padding=4, flip=True, jitter=0.1, hue=0.05)
IMPORTED_COLOUR = Augmentation(padding=4, jitter=0.1, hue=0.05)
"""Without the flip: the mirror image of a traffic sign or a house number means something else."""
GREY = Augmentation(padding=2)

AUGMENTATIONS = {
    "digits": Augmentation(),
    "cifar10": COLOUR,
    "cifar100": COLOUR,
    "mnist": GREY,
    "fashion-mnist": GREY,
    "emnist": GREY,
    "femnist": GREY,
}

STATISTICS = {"cifar10": ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010))}
"""Each channel's customary mean and standard deviation. The other data sets use those of their training split."""
