"""Convolution and its gradients, on `[blocks, channels, pixels, lanes]` with channels in fours."""

from functools import cache

import numpy as np

from fl.vision.lanes.compiling import kernel
from fl.vision.lanes.vectors import (
    ROWS,
    TILE,
    add_dots,
    add_products,
    add_totals,
    gate,
    load,
    no_dots,
    no_products,
    put,
    store,
)

_RUN = 32
"""Pixels that stay in the first-level cache while every channel is computed on them."""


@cache
def sources(height: int, width: int, size: int, stride: int) -> np.ndarray:
    """`[output pixels + 1, taps]`: the input pixel under each tap of a square kernel, or -1 in the padding."""
    pixels = np.pad(np.arange(height * width).reshape(height, width), size // 2, constant_values=-1)
    windows = np.lib.stride_tricks.sliding_window_view(pixels, (size, size))[::stride, ::stride]
    return np.pad(windows.reshape(-1, size * size), ((0, 1), (0, 0)), constant_values=-1)


@cache
def targets(height: int, width: int, size: int, stride: int) -> np.ndarray:
    """The inverse of `sources`, with which `convolve` carries a gradient back."""
    forward, backward = sources(height, width, size, stride), np.full((height * width + 1, size * size), -1)
    pixels, taps = np.nonzero(forward >= 0)
    backward[forward[pixels, taps], taps] = pixels
    return backward


@kernel
def convolve(
    x: np.ndarray,
    weights: np.ndarray,
    transposed: bool,
    table: np.ndarray,
    pixels: np.ndarray,
    affine: np.ndarray,
    skip: np.ndarray,
    relu: bool,
    y: np.ndarray,
) -> None:
    """`y = relu(conv(x) * affine[0] + affine[1] + skip)` at those pixels, where empty arrays are left out.

    `weights` is `[outputs, taps, inputs]` or, `transposed`, the reverse. Channels that it lacks have zero weights.
    `skip` may be the same array as `y`.
    """
    rows = np.zeros((y.shape[1] + -y.shape[1] % TILE, table.shape[1], x.shape[1]), x.dtype)
    if transposed:
        for four in range(0, weights.shape[0], 4):
            for tap in range(weights.shape[1]):
                for row in range(weights.shape[2]):
                    for n in range(4):
                        put(rows, (row, tap, four + n), weights[four + n, tap, row])
    else:
        for row in range(weights.shape[0]):
            for tap in range(weights.shape[1]):
                for channel in range(weights.shape[2]):
                    put(rows, (row, tap, channel), weights[row, tap, channel])
    for block in range(len(x)):
        for start in range(0, len(pixels), _RUN):
            for first in range(0, len(rows), TILE):
                for place in range(start, min(start + _RUN, len(pixels))):
                    pixel = pixels[place]
                    sums = no_products()
                    for tap in range(table.shape[1]):
                        source = table[pixel, tap]
                        if source >= 0:
                            for pair in range(x.shape[1] // 2):
                                sums = add_products(sums, x, (block, 2 * pair, source), rows, (first, tap, 2 * pair))
                    for n in range(min(TILE, y.shape[1] - first)):
                        value, channel = sums[n], first + n
                        if len(affine):
                            value = value * affine[0, channel] + affine[1, channel]
                        if len(skip):
                            value = value + load(skip, (block, channel, pixel))
                        store(y, (block, channel, pixel), gate(value, value) if relu else value)


@kernel
def correlate(x: np.ndarray, incoming: np.ndarray, table: np.ndarray, gradient: np.ndarray) -> None:
    """The `gradient` of the weights, from that of the output."""
    tiles = np.zeros((incoming.shape[1] // ROWS, x.shape[1] // 4, table.shape[1], ROWS, 4), np.float32)
    for block in range(len(x)):
        for start in range(0, len(table), _RUN):
            for row in range(tiles.shape[0]):
                for column in range(tiles.shape[1]):
                    for tap in range(table.shape[1]):
                        sums = no_dots()
                        for pixel in range(start, min(start + _RUN, len(table))):
                            source = table[pixel, tap]
                            if source >= 0:
                                sums = add_dots(
                                    sums, incoming, (block, ROWS * row, pixel), x, (block, 4 * column, source)
                                )
                        add_totals(tiles, (row, column, tap), sums)
    for out in range(gradient.shape[0]):
        for tap in range(gradient.shape[1]):
            for into in range(gradient.shape[2]):
                gradient[out, tap, into] = tiles[out // ROWS, into // 4, tap, out % ROWS, into % 4]
