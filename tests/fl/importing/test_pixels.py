"""Images in all their modes."""

import numpy as np
import pytest
from PIL import Image

from fl.data.catalog import Facts
from tests.fl.importing.inputs import (
    GLYPH,
    encoded,
    imported,
    imported_as_marked,
    refusal,
    write,
    write_train_and_test,
)


def write_copies(root, content, suffix="png"):
    for kind in ("a", "b"):
        for number in range(3):
            write(root / kind / f"{number}.{suffix}", content)
    return root


def first_channel(root, *options):
    return imported(root, *options).data.train.samples[0, :, :, 0].numpy()


def drawing(ink, mode="RGBA"):
    """The glyph in that grey, where only transparency tells it from its surroundings."""
    if mode == "P":
        image = Image.frombytes("P", GLYPH.shape, (GLYPH // 255).tobytes())
        image.putpalette([ink] * 6)
        return encoded(image, transparency=0)
    return encoded(Image.fromarray(np.dstack([np.full_like(GLYPH, ink), GLYPH])).convert(mode))


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(("ink", "expected"), [(0, 255 - GLYPH), (255, GLYPH)], ids=["black", "white"])
def test_strokes_on_transparency_get_a_background_on_which_they_show(tmp_path, mode, ink, expected):
    np.testing.assert_array_equal(first_channel(write_copies(tmp_path, drawing(ink, mode))), expected)


def test_strokes_that_would_vanish_need_another_background(tmp_path):
    write(write_copies(tmp_path, drawing(0)) / "b/2.png", drawing(255))
    assert "b/2.png vanishes" in refusal(tmp_path)
    assert set(first_channel(tmp_path, "--background", 128).ravel()) == {0, 128}


def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path):
    ramp = np.arange(256, dtype=np.uint16).reshape(16, 16)
    np.testing.assert_array_equal(first_channel(write_copies(tmp_path, encoded(ramp * 257))), ramp)


@pytest.mark.parametrize(("white", "dtype"), [(4095, np.uint16), (1, np.float32)])
def test_an_unknown_scale_must_be_given(tmp_path, white, dtype):
    write_copies(tmp_path, encoded((GLYPH // 255).astype(dtype) * white, "TIFF"), "tif")
    assert "--white-level" in refusal(tmp_path)
    np.testing.assert_array_equal(first_channel(tmp_path, "--white-level", white), GLYPH)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_a_photo_taken_sideways_is_turned_upright(tmp_path, kind):
    exif = Image.Exif()
    exif[0x0112] = 6  # turn clockwise to show
    write_copies(tmp_path, encoded(np.rot90(GLYPH), kind, exif=exif), kind)
    np.testing.assert_array_equal(first_channel(tmp_path) > 127, GLYPH > 127)


def test_one_colour_image_makes_all_colour(tmp_path):
    for split in ("train", "test"):
        write_copies(tmp_path / split, GLYPH)
    write(tmp_path / "test/b/2.png", np.full((28, 28, 4), (0, 9, 0, 255), np.uint8))
    data = imported(tmp_path).data
    assert data.description.facts == Facts((3, 28, 28), 2, 6)
    assert data.test.samples[:, 4, 6].tolist() == [[255] * 3] * 5 + [[0, 9, 0]]


def test_grey_folders_keep_the_fingerprint_of_version_0_1(tmp_path):
    assert imported(write_copies(tmp_path, GLYPH)).data.description.fingerprint == "41cc26865ca09024"


def test_images_of_several_sizes_need_a_size(tmp_path):
    write(write_copies(tmp_path, GLYPH) / "b/1.png", np.zeros((20, 30), np.uint8))
    assert "b/1.png is 30x20, but a/0.png is 28x28: use --size" in refusal(tmp_path)
    assert imported(tmp_path, "--size", 8).data.description.facts.shape == (1, 8, 8)


@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>", encoded(GLYPH)[:60]], ids=["empty", "text", "cut"])
def test_an_unreadable_image_is_refused_or_left_out_with_its_label(tmp_path, content):
    write(write_train_and_test(tmp_path) / "train/ant/0.png", content)
    message = refusal(tmp_path)
    assert "train/ant/0.png" in message
    assert "--skip-unusable" in message
    result = imported_as_marked(tmp_path, "--skip-unusable")
    assert result.sizes == (29, 9, 3)
    assert "Left out: 1 file (unreadable): train/ant/0.png" in result.printed
