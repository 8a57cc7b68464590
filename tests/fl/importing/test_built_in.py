"""The built-in data sets' own formats, and the cache."""

import hashlib
import os
import pickle
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest

from fl.data import cache, catalog
from fl.data.catalog import Facts
from fl.vision import datasets
from tests.fl.importing.inputs import (
    GLYPH,
    TRAIN,
    imported,
    noise,
    refusal,
    write,
    write_classes,
    write_hub_cifar,
    write_idx,
    write_parquet,
    write_train_and_test,
)
from tests.support import call

FASHION = Path("/usr/share/datasets/fashion-mnist")


def write_idx_set(folder, image=GLYPH, splits=("train", "t10k"), suffix="", labels=(0, 1)):
    for split in splits:
        write_idx(folder / f"{split}-images-idx3-ubyte{suffix}", np.stack([image] * len(labels)))
        write_idx(folder / f"{split}-labels-idx1-ubyte{suffix}", np.array(labels))


def test_digits_are_the_same_everywhere():
    assert call("data", "fetch", "demo").returncode == 0
    data = cache.load("digits")
    assert (data.description.facts, len(data.test.labels)) == (catalog.BUILT_IN["digits"].facts, 359)
    assert data.description.fingerprint == "543457c3f2cf91e2"


def test_a_jpeg_copy_gets_a_name_of_its_own_and_the_originals_recipe(tmp_path):
    write_hub_cifar(tmp_path / "copy", "JPEG")
    description = imported(tmp_path / "copy", name="cifar10").data.description
    assert cache.cached_names() == ["cifar10-jpeg"]
    assert (description.modality.std, description.modality.augmentation) == ((0.2023, 0.1994, 0.2010), datasets.COLOUR)
    missing = call("run", "cifar10-small", "--out", tmp_path / "out")
    assert "`fedmast data fetch cifar10`" in missing.stderr
    assert "--set dataset=cifar10-jpeg" in missing.stderr
    assert (missing.returncode, (tmp_path / "out").exists()) == (2, False)


def test_other_data_or_augmentation_cannot_take_a_built_in_name(tmp_path):
    write_hub_cifar(tmp_path)
    assert "this is not cifar10" in refusal(tmp_path, name="cifar10")
    assert "augmentation of cifar10 is fixed" in refusal(tmp_path, "--no-flip", name="cifar10")
    assert not imported(tmp_path, "--no-flip", name="cifar10-own").data.description.modality.augmentation.flip


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_emnists_transposed_glyphs_load_upright(tmp_path, small, suffix):
    small("emnist", Facts((1, 28, 28), 2, 2))
    splits = ("emnist-balanced-train", "emnist-balanced-test", "emnist-digits-train")
    write_idx_set(tmp_path / "EMNIST/raw", GLYPH.T, splits, suffix)
    np.testing.assert_array_equal(imported(tmp_path, name="emnist").data.test.samples[0, :, :, 0], GLYPH)


def test_emnists_archive_is_read_as_downloaded_and_the_name_picks_the_variant(tmp_path, small):
    small("emnist", Facts((1, 28, 28), 2, 2))
    folder = tmp_path / "gzip"
    write_idx_set(folder, GLYPH.T, ("emnist-balanced-train", "emnist-balanced-test"), ".gz")
    write_idx_set(folder, GLYPH.T, ("emnist-letters-train", "emnist-letters-test"), ".gz", labels=(1, 2, 3))
    archive = shutil.make_archive(folder, "zip", tmp_path, "gzip")
    balanced = imported(archive, name="emnist")
    np.testing.assert_array_equal(balanced.data.train.samples[0, :, :, 0], GLYPH)
    assert "Left out: 4 files (.gz, not used): gzip/emnist-letters" in balanced.printed
    assert imported(archive, name="emnist-letters").data.train.labels.tolist() == [0, 1, 2]


def test_a_torchvision_root_with_two_idx_data_sets_gives_the_one_named(tmp_path, small):
    small("mnist", Facts((1, 28, 28), 2, 2))
    write_idx_set(tmp_path / "FashionMNIST/raw", GLYPH * 0)
    write_idx_set(tmp_path / "MNIST/raw")
    assert "exactly one folder" in refusal(tmp_path)
    np.testing.assert_array_equal(imported(tmp_path, name="mnist").data.train.samples[0, :, :, 0], GLYPH)


def test_one_data_set_of_a_torchvision_root_never_stands_in_for_another(tmp_path, small):
    small("mnist", Facts((1, 28, 28), 2, 2))
    write(tmp_path / "cifar-10-batches-py/test_batch", "")
    write_idx_set(tmp_path / "FashionMNIST/raw")
    for path in (tmp_path, tmp_path / "FashionMNIST/raw"):
        assert "not another data set's" in refusal(path, name="mnist")
    assert imported(tmp_path, name="fashion-mnist-few").data.description.facts.shape == (1, 28, 28)


def test_kaggles_copy_of_mnist_is_read(tmp_path):
    for split in ("train", "t10k"):
        for kind, array in (("images.idx3", noise(4, 8, 8)), ("labels.idx1", np.arange(4) % 2)):
            name = f"{split}-{kind}-ubyte"
            write_idx(tmp_path / name, array)
            write_idx(tmp_path / name.replace(".", "-") / name.replace(".", "-"), array)
    assert imported(tmp_path).sizes == (4, 4, 2)


@pytest.mark.skipif(not FASHION.exists(), reason="Debian's dataset-fashion-mnist is not installed")
def test_the_real_fashion_mnist_has_its_published_statistics_and_its_fingerprint():
    data = imported(FASHION, name="Fashion_MNIST").data
    assert data.description.modality.mean + data.description.modality.std == pytest.approx((0.2860, 0.3530), abs=1e-4)
    assert (data.train.labels[:5].tolist(), data.test.labels.bincount().tolist()) == ([9, 0, 0, 3, 0], [1000] * 10)
    assert data.description.fingerprint == "1e332baa78ef1586"


def test_cifars_pickles_are_opened_only_with_the_right_checksums(tmp_path, monkeypatch, small):
    from torchvision.datasets import CIFAR100

    small("cifar100", Facts((3, 32, 32), 3, 3))
    folder = tmp_path / "root/cifar-100-python"
    images = noise(3, 32, 32, 3)
    batch = pickle.dumps({"data": images.transpose(0, 3, 1, 2).reshape(3, -1), "fine_labels": [2, 0, 1]})
    files = {"train": batch, "test": batch, "meta": pickle.dumps({"fine_label_names": ["a", "b", "c"]})}
    for name, content in files.items():
        write(folder / name, content)
    archive = shutil.make_archive(tmp_path / "downloads" / folder.name, "gztar", folder.parent)
    with monkeypatch.context() as patch:
        patch.setattr(pickle, "load", lambda *args, **more: pytest.fail("an unchecked pickle was opened"))
        for path in (folder.parent, archive):
            assert "cifar-100-python is incomplete or damaged" in refusal(path, name="cifar100")

    for split in ("train", "test"):
        monkeypatch.setattr(CIFAR100, f"{split}_list", [[split, hashlib.md5(batch).hexdigest()]])
    monkeypatch.setitem(CIFAR100.meta, "md5", hashlib.md5(files["meta"]).hexdigest())
    for path in (folder, folder.parent, archive, tmp_path / "downloads"):
        data = imported(path, name="cifar100").data
        np.testing.assert_array_equal(data.train.samples, images)
        assert (data.test.labels.tolist(), data.description.class_names) == ([2, 0, 1], ("a", "b", "c"))


def test_femnist_holds_out_a_tenth_of_its_writers_whole(tmp_path, small):
    small("femnist", Facts((1, 28, 28), 2, 1, owners=18))
    pages = np.stack([255 - GLYPH] * 60)
    pages[:, 14, 14] = np.arange(60) // 3
    columns = {"writer_id": [f"f{n // 3:04}" for n in range(60)], "character": np.arange(60) % 2}
    path = write_parquet(tmp_path / "train-00000-of-00001.parquet", pages, image="image", **columns)
    data = imported(path, name="femnist").data
    train, test = (set(split.samples[:, 14, 14, 0].tolist()) for split in (data.train, data.test))
    assert (len(train), len(test), train & test) == (18, 2, set())
    assert len(set(zip(data.owners, data.train.samples[:, 14, 14, 0].tolist(), strict=True))) == 18
    assert data.description.modality.augmentation.background == 255


def test_a_truncated_file_is_named_in_every_format(tmp_path):
    write_hub_cifar(tmp_path / "hub")
    write_classes(tmp_path / "folders", TRAIN, 5)
    write_idx_set(tmp_path / "idx", noise(1, 8, 8)[0], suffix=".gz")
    for name in ("hub/plain_text/test-00000-of-00001.parquet", "folders/cat/2.png", "idx/t10k-images-idx3-ubyte.gz"):
        os.truncate(tmp_path / name, (tmp_path / name).stat().st_size // 2)
        root, _, inner = name.partition("/")
        assert inner in refusal(tmp_path / root)
    cache.require("digits")
    os.truncate(cache.path_of("digits"), 5000)
    assert "digits.safetensors is damaged" in call("run", "demo", "--out", tmp_path / "out").stderr


def test_other_data_replaces_a_name_only_when_asked_to(tmp_path):
    first = imported(write_classes(tmp_path / "a", TRAIN, 5)).data.description
    assert imported(tmp_path / "a").data.description == first
    assert "--replace" in refusal(write_classes(tmp_path / "b", TRAIN, 6))
    assert imported(tmp_path / "b", "--replace").data.description.fingerprint != first.fingerprint


def test_a_cache_without_room_gives_one_message_and_keeps_what_it_had(tmp_path):
    imported(write_classes(tmp_path / "old", TRAIN, 5))
    large = write_parquet(tmp_path / "x.parquet", np.zeros((64, 256, 256, 3), np.uint8), label=np.arange(64) % 2)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000_000, limits[1]))
    try:
        message = refusal(large, "--replace")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "cannot write" in message
    assert "FEDMAST_DATA" in message


def test_shrinking_averages_pixels_and_scales_the_crop(tmp_path):
    write_hub_cifar(tmp_path / "hub")
    full, half = imported(tmp_path / "hub").data, cache.load("mine", 16)
    assert (half.train.samples.shape, half.description.modality.augmentation.padding) == ((10, 16, 16, 3), 2)
    assert half.train.samples.float().mean() == pytest.approx(full.train.samples.float().mean(), abs=0.5)
    assert half.train.samples.float().std() < full.train.samples.float().std() / 2


def test_colour_images_are_flipped_only_when_asked_and_then_keep_the_fingerprint_of_version_0_1(tmp_path):
    write_train_and_test(tmp_path)
    assert not imported(tmp_path).data.description.modality.augmentation.flip
    flipped = imported(tmp_path, "--flip", "--replace").data.description
    assert (flipped.modality.augmentation, flipped.fingerprint) == (datasets.COLOUR, "70e4671b657c4c82")
