"""BatchNorm with the residual sum and ReLU. A channel goes through all its passes while it is in the cache.

`present` is `[blocks, lanes]`, 1 where a lane holds an image. `measured` is the number of values that a channel has
in the batch, or 0 to use the running statistics.
"""

import numpy as np

from fl.vision.lanes.compiling import kernel
from fl.vision.lanes.vectors import gate, load, store, total, zero

Norm = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, float, float]
"""Weight, bias, running mean, running variance, epsilon and momentum."""


@kernel
def fold(weight: np.ndarray, bias: np.ndarray, mean: np.ndarray, variance: np.ndarray, eps: float) -> np.ndarray:
    """`[2, channels]`: the factor and the offset to which the running statistics come down."""
    affine = np.empty((2, len(weight)), np.float32)
    for channel in range(len(weight)):
        scale = weight[channel] / np.sqrt(variance[channel] + eps)
        affine[0, channel], affine[1, channel] = scale, bias[channel] - mean[channel] * scale
    return affine


@kernel
def normalise(
    y: np.ndarray, skip: np.ndarray, present: np.ndarray, norm: Norm, measured: int, relu: bool, out: np.ndarray
) -> np.ndarray:
    """`out = relu(norm(y) + skip)`. Returns `[2, channels]`: the mean, and one over the standard deviation."""
    blocks, channels, pixels, _ = y.shape
    weight, bias, means, variances, eps, momentum = norm
    statistics = np.empty((2, channels))
    for channel in range(channels):
        mean, variance = np.float64(means[channel]), np.float64(variances[channel])
        if measured:
            mean = variance = np.float64(0)
            for block in range(blocks):
                sums = zero()
                for pixel in range(pixels - 1):
                    sums = sums + load(y, (block, channel, pixel))
                mean += total(gate(sums, load(present, (block,)))) / measured
            for block in range(blocks):
                sums = zero()
                for pixel in range(pixels - 1):
                    centred = load(y, (block, channel, pixel)) - mean
                    sums = sums + centred * centred
                variance += total(gate(sums, load(present, (block,)))) / measured
            means[channel] += momentum * (mean - means[channel])
            variances[channel] += momentum * (variance * measured / (measured - 1) - variances[channel])
        inverse = 1 / np.sqrt(variance + eps)
        statistics[0, channel], statistics[1, channel] = mean, inverse
        scale, shift = weight[channel] * inverse, bias[channel]
        for block in range(blocks):
            here = load(present, (block,))
            for pixel in range(pixels):
                value = (load(y, (block, channel, pixel)) - mean) * scale + shift
                if len(skip):
                    value = value + load(skip, (block, channel, pixel))
                store(out, (block, channel, pixel), gate(gate(value, value) if relu else value, here))
    return statistics


@kernel
def differentiate(
    incoming: np.ndarray,
    y: np.ndarray,
    out: np.ndarray,
    present: np.ndarray,
    norm: Norm,
    measured: int,
    relu: bool,
    statistics: np.ndarray,
    of_skip: np.ndarray,
    of_y: np.ndarray,
) -> np.ndarray:
    """The gradients of `normalise`. Returns those of weight and bias.

    `incoming`, `of_skip` and `of_y` may be the same array.
    """
    blocks, channels, pixels, _ = y.shape
    of_affine = np.empty((2, channels), np.float32)
    for channel in range(channels):
        mean, inverse = statistics[0, channel], statistics[1, channel]
        of_weight = of_bias = 0.0
        for block in range(blocks):
            sums, products = zero(), zero()
            for pixel in range(pixels):
                at = (block, channel, pixel)
                value = gate(load(incoming, at), load(out, at)) if relu else load(incoming, at)
                sums, products = sums + value, products + value * (load(y, at) - mean)
                store(of_skip, at, value)
            of_weight, of_bias = of_weight + total(products) * inverse, of_bias + total(sums)
        of_affine[0, channel], of_affine[1, channel] = of_weight, of_bias
        share, scale = 1 / measured if measured else 0.0, norm[0][channel] * inverse
        slope, offset = of_weight * inverse * share, of_bias * share
        for block in range(blocks):
            here = load(present, (block,))
            for pixel in range(pixels):
                at = (block, channel, pixel)
                store(of_y, at, gate((load(of_skip, at) - (load(y, at) - mean) * slope - offset) * scale, here))
    return of_affine
