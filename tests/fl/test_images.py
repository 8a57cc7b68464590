from dataclasses import replace

import numpy as np
import pytest
import torch
import torchvision.transforms.functional as tv
from hypothesis import given
from hypothesis import strategies as st

from fl.vision.augmentation import Augmentation, to_pixels
from fl.vision.datasets import COLOUR, GREY
from tests.support import colour_data, described, square


@given(st.integers(0, 2**32), st.sampled_from([0.05, 0.5]))
def test_each_image_of_a_batch_changes_as_torchvision_would_change_it(seed, hue):
    rng, augmentation = np.random.default_rng(seed), replace(COLOUR, hue=hue)
    images = torch.from_numpy(rng.integers(0, 256, (4, 10, 12, 3), np.uint8))
    images[0] = images[0] // 128 * 255  # greys and pure colours, where the hue is on an edge
    draws = augmentation.draw(4, rng)
    for found, image, draw in zip(augmentation.apply(images, draws), to_pixels(images), draws.tolist(), strict=True):
        expected = tv.crop(tv.pad(image, 4), int(draw[0]), int(draw[1]), 10, 12)
        expected = tv.adjust_brightness(tv.hflip(expected) if draw[2] else expected, draw[3])
        expected = tv.adjust_hue(tv.adjust_saturation(tv.adjust_contrast(expected, draw[4]), draw[5]), draw[6])
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("padding", "flip", "channels"), [(0, True, 3), (3, False, 1), (2, True, 3)])
def test_cropping_and_flipping_only_move_pixels(padding, flip, channels):
    rng, augmentation = np.random.default_rng(0), Augmentation(padding=padding, flip=flip)
    images = torch.from_numpy(rng.integers(0, 256, (16, 9, 12, channels), np.uint8))
    draws = augmentation.draw(16, rng)
    found = augmentation.apply(images, draws)
    assert found.is_contiguous()
    for changed, image, (top, left, flipped, *_) in zip(found, to_pixels(images), draws.int().tolist(), strict=True):
        expected = tv.crop(tv.pad(image, padding), top, left, 9, 12)
        assert torch.equal(changed, tv.hflip(expected) if flip and flipped else expected)


def test_draws_cover_their_ranges():
    draws = COLOUR.draw(5000, np.random.default_rng(0))
    assert draws.amin(0).tolist() == pytest.approx([0, 0, 0, 0.9, 0.9, 0.9, -0.05], abs=1e-3)
    assert draws.amax(0).tolist() == pytest.approx([8, 8, 1, 1.1, 1.1, 1.1, 0.05], abs=1e-3)


def test_a_crop_of_a_white_page_stays_white():
    white, page = replace(GREY, background=255), torch.full((8, 28, 28, 1), 255, dtype=torch.uint8)
    assert (white.apply(page, white.draw(8, np.random.default_rng(0))) == 1).all()


@pytest.mark.parametrize(
    ("shape", "background", "side", "colour"),
    [
        ((3, 32, 32), 0, 8, [1, 0.5, 0]),
        ((3, 18, 18), 0, 5, [1, 0.5, 0]),
        ((1, 8, 8), 0, 2, [1]),
        ((1, 28, 28), 255, 8, [0]),
    ],
)
def test_the_default_trigger_suits_the_images(shape, background, side, colour):
    data = described(*shape[:2])
    data = replace(data, modality=replace(data.modality, augmentation=replace(GREY, background=background)))
    patch = square(data)
    assert patch.mask[-side:, -side:].all()
    assert (patch.mask.sum(), patch.pattern.flatten().tolist(), patch.target) == (side**2, colour, 2)


def test_the_triggers_size_corner_colour_and_target_are_settings():
    patch = square(colour_data().description, size=3, corner="Top_Right", colour=0.25, target=7)
    stamped = patch.stamp(torch.zeros(1, 3, 32, 32))
    assert (stamped[0, :, :3, -3:] == 0.25).all()
    assert (stamped.count_nonzero(), patch.target) == (27, 7)
