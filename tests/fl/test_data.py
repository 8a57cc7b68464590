import gzip
import hashlib
import io
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from fl.data import cache, catalog
from fl.data.catalog import Facts
from fl.vision import datasets
from tests.support import call

FASHION = Path("/usr/share/datasets/fashion-mnist")
GLYPH = np.zeros((28, 28), np.uint8)
GLYPH[4:24, 6], GLYPH[4, 6:20], GLYPH[12, 6:14] = 255, 255, 255  # an F


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDMAST_DATA", str(tmp_path / "cache"))


@pytest.fixture
def small(monkeypatch):
    """Lets a few images stand for a built-in data set."""

    def shrink(name, facts):
        monkeypatch.setitem(catalog.BUILT_IN, name, catalog.BuiltIn("", "images", facts))

    return shrink


def noise(count, *shape):
    return np.random.default_rng(0).integers(0, 256, (count, *shape), np.uint8)


def encoded(image, kind="PNG"):
    Image.fromarray(image).save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def write_parquet(path, images, kind="PNG", image="img", **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({image: [{"bytes": encoded(i, kind), "path": None} for i in images], **columns}), path)
    return path


def write_idx(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype(np.uint8).tobytes()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


def write_hub_cifar(folder, kind="PNG"):
    for split in ("train", "test"):
        write_parquet(
            folder / f"plain_text/{split}-00000-of-00001.parquet", noise(10, 32, 32, 3), kind, label=range(10)
        )


def imported(name, path, *options):
    done = call("data", "import", name, path, *options)
    assert done.returncode == 0, done.stderr
    return cache.load(done.stdout.partition(":")[0])


def refusal(*args):
    done = call("data", *args)
    assert (done.returncode, cache.cached_names()) == (2, [])
    return done.stderr


def test_digits_are_the_same_everywhere():
    assert call("data", "fetch", "demo").returncode == 0
    data = cache.load("digits")
    assert (data.description.facts, len(data.test.labels)) == (catalog.BUILT_IN["digits"].facts, 359)
    assert data.description.fingerprint == "543457c3f2cf91e2"


def test_fetch_asks_the_hub_for_the_pinned_files_and_decodes_them(tmp_path, monkeypatch, small):
    small("cifar10", Facts((3, 32, 32), 10, 10))
    write_hub_cifar(tmp_path / "hub")
    asked = []

    def download(repository, file, *, repo_type, revision, local_dir):
        asked.append((repository, repo_type, revision[:7]))
        (local_dir / file).parent.mkdir(exist_ok=True)
        shutil.copy(tmp_path / "hub" / file, local_dir / file)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert call("data", "fetch", "CIFAR10").returncode == 0
    data = cache.load("cifar10")
    assert asked == [("uoft-cs/cifar10", "dataset", "0b27149")] * 2
    np.testing.assert_array_equal(data.train.samples, noise(10, 32, 32, 3))
    assert (data.description.modality.mean, [p.name for p in (tmp_path / "cache").iterdir()]) == (
        (0.4914, 0.4822, 0.4465),
        ["datasets"],
    )


def test_a_failed_download_says_how_to_import_instead(monkeypatch):
    def offline(*args, **more):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    assert "no route\nGet it elsewhere, then run `fedmast data import femnist PATH`" in refusal("fetch", "femnist")


def test_a_jpeg_copy_gets_a_name_of_its_own_and_the_originals_recipe(tmp_path):
    write_hub_cifar(tmp_path / "copy", "JPEG")
    description = imported("cifar10", tmp_path / "copy").description
    assert cache.cached_names() == ["cifar10-jpeg"]
    assert (description.modality.std, description.modality.augmentation) == ((0.2023, 0.1994, 0.2010), datasets.COLOUR)
    missing = call("run", "cifar10-small", "--out", tmp_path / "out")
    assert "`fedmast data fetch cifar10`" in missing.stderr
    assert "--set dataset=cifar10-jpeg" in missing.stderr
    assert (missing.returncode, (tmp_path / "out").exists()) == (2, False)


def test_other_data_cannot_take_a_built_in_name(tmp_path):
    write_hub_cifar(tmp_path / "few")
    assert "this is not cifar10" in refusal("import", "cifar10", tmp_path / "few")


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_emnists_transposed_glyphs_load_upright(tmp_path, small, suffix):
    small("emnist", Facts((1, 28, 28), 2, 2))
    for split in ("balanced-train", "balanced-test", "digits-train"):
        write_idx(tmp_path / f"EMNIST/raw/emnist-{split}-images-idx3-ubyte{suffix}", np.stack([GLYPH.T] * 2))
        write_idx(tmp_path / f"EMNIST/raw/emnist-{split}-labels-idx1-ubyte{suffix}", np.arange(2))
    np.testing.assert_array_equal(imported("emnist", tmp_path).test.samples[0, :, :, 0], GLYPH)


def test_a_torchvision_root_with_two_idx_data_sets_gives_the_one_named(tmp_path, small):
    small("mnist", Facts((1, 28, 28), 2, 2))
    for folder, image in (("FashionMNIST", GLYPH * 0), ("MNIST", GLYPH)):
        for split in ("train", "t10k"):
            write_idx(tmp_path / f"{folder}/raw/{split}-images-idx3-ubyte", np.stack([image] * 2))
            write_idx(tmp_path / f"{folder}/raw/{split}-labels-idx1-ubyte", np.arange(2))
    assert "exactly one folder" in refusal("import", "mine", tmp_path)
    np.testing.assert_array_equal(imported("mnist", tmp_path).train.samples[0, :, :, 0], GLYPH)


@pytest.mark.skipif(not FASHION.exists(), reason="Debian's dataset-fashion-mnist is not installed")
def test_the_real_fashion_mnist_has_its_published_statistics():
    data = imported("Fashion_MNIST", FASHION)
    assert data.description.modality.mean + data.description.modality.std == pytest.approx((0.2860, 0.3530), abs=1e-4)
    assert (data.train.labels[:5].tolist(), data.test.labels.bincount().tolist()) == ([9, 0, 0, 3, 0], [1000] * 10)


def test_cifars_pickles_are_opened_only_with_the_right_checksums(tmp_path, monkeypatch, small):
    from torchvision.datasets import CIFAR100

    small("cifar100", Facts((3, 32, 32), 3, 3))
    (folder := tmp_path / "cifar-100-python").mkdir()
    images = noise(3, 32, 32, 3)
    batch = pickle.dumps({"data": images.transpose(0, 3, 1, 2).reshape(3, -1), "fine_labels": [2, 0, 1]})
    files = {"train": batch, "test": batch, "meta": pickle.dumps({"fine_label_names": ["a", "b", "c"]})}
    for name, content in files.items():
        (folder / name).write_bytes(content)
    assert "cifar-100-python is incomplete or damaged" in refusal("import", "cifar100", tmp_path)
    for split in ("train", "test"):
        monkeypatch.setattr(CIFAR100, f"{split}_list", [[split, hashlib.md5(batch).hexdigest()]])
    monkeypatch.setitem(CIFAR100.meta, "md5", hashlib.md5(files["meta"]).hexdigest())
    data = imported("cifar100", folder)
    np.testing.assert_array_equal(data.train.samples, images)
    assert data.test.labels.tolist() == [2, 0, 1]


def test_femnist_holds_out_a_tenth_of_its_writers_whole(tmp_path, small):
    small("femnist", Facts((1, 28, 28), 2, 1, owners=18))
    pages = np.stack([255 - GLYPH] * 60)
    pages[:, 14, 14] = np.arange(60) // 3
    columns = {"writer_id": [f"f{n // 3:04}" for n in range(60)], "character": np.arange(60) % 2}
    data = imported(
        "femnist", write_parquet(tmp_path / "train-00000-of-00001.parquet", pages, image="image", **columns)
    )
    train, test = (set(split.samples[:, 14, 14, 0].tolist()) for split in (data.train, data.test))
    assert (len(train), len(test), train & test) == (18, 2, set())
    assert len(set(zip(data.owners, data.train.samples[:, 14, 14, 0].tolist(), strict=True))) == 18
    assert data.description.modality.augmentation.background == 255


def write_folders(root, splits=("",), classes=("cat", "Dog & co"), side=12):
    for split in splits:
        for number, name in enumerate(classes):
            (folder := root / split / name).mkdir(parents=True)
            for n in range(5):
                (folder / f"{n}.PNG").write_bytes(encoded(np.full((side, side), 10 * number, np.uint8)))
            (folder / "._0.PNG").write_text("left by an archiver")
            (folder / "Thumbs.db").write_text("left by a file manager")
    return root


def test_class_folders_are_read_as_people_keep_them(tmp_path):
    root = write_folders(tmp_path / "pets", ("Train", "val"))
    (root / "val/cat/4.PNG").write_bytes(encoded(np.full((12, 12, 4), (0, 9, 0, 255), np.uint8)))
    data = imported("My_Pets", root)
    assert (data.description.facts, data.description.class_names) == (Facts((3, 12, 12), 2, 10), ("Dog & co", "cat"))
    assert data.test.samples[:, 0, 0, 1].tolist() == [10] * 5 + [0] * 4 + [9]
    assert data.test.labels.tolist() == [0] * 5 + [1] * 5


def test_folders_named_by_number_keep_their_numbers(tmp_path):
    data = imported("numbers", write_folders(tmp_path / "n", classes=[str(n) for n in range(12)]))
    assert (len(data.test.labels), data.train.samples[:, 0, 0, 0].tolist()) == (12, (10 * data.train.labels).tolist())


def test_images_of_several_sizes_need_a_size(tmp_path):
    root = write_folders(tmp_path / "pets")
    (root / "cat/3.PNG").write_bytes(encoded(np.zeros((20, 30), np.uint8)))
    assert "3.PNG is 30x20, but the images before it are 12x12: use --size" in refusal("import", "pets", root)
    assert imported("pets", root, "--size", 8).description.facts.shape == (1, 8, 8)


def test_parquet_columns_can_be_named(tmp_path):
    path = write_parquet(tmp_path / "x.parquet", noise(20, 8, 8), Kind=["a", "b"] * 10, site=list(range(10)) * 2)
    assert "name one with --label-column" in refusal("import", "mine", path)
    assert "did you mean 'Kind'" in refusal("import", "mine", path, "--label-column", "knd")
    data = imported("mine", path, "--label-column", "kind", "--client-column", "site")
    assert data.description.facts == Facts((1, 8, 8), 2, 18, owners=9)


@pytest.mark.parametrize(
    ("labels", "message"),
    [([0, None] * 5, "5 empty cells"), ([-1, 1] * 5, "run from -1"), ([0.5, 1] * 5, "whole number")],
)
def test_bad_labels_are_refused(tmp_path, labels, message):
    assert message in refusal("import", "mine", write_parquet(tmp_path / "x.parquet", noise(10, 8, 8), label=labels))


def test_a_truncated_file_is_named_in_every_format(tmp_path):
    write_hub_cifar(tmp_path / "hub")
    write_folders(tmp_path / "folders")
    for split in ("train", "t10k"):
        write_idx(tmp_path / f"idx/{split}-images-idx3-ubyte.gz", noise(2, 8, 8))
        write_idx(tmp_path / f"idx/{split}-labels-idx1-ubyte.gz", np.arange(2))
    for name in ("hub/plain_text/test-00000-of-00001.parquet", "folders/cat/2.PNG", "idx/t10k-images-idx3-ubyte.gz"):
        os.truncate(tmp_path / name, (tmp_path / name).stat().st_size // 2)
        assert name in refusal("import", "mine", tmp_path / name.partition("/")[0])
    cache.require("digits")
    os.truncate(cache.path_of("digits"), 5000)
    assert "digits.safetensors is damaged" in call("run", "demo", "--out", tmp_path / "out").stderr


def test_other_data_replaces_a_name_only_when_asked_to(tmp_path):
    first = imported("pets", write_folders(tmp_path / "a")).description
    assert imported("pets", tmp_path / "a").description == first
    assert "--replace" in call("data", "import", "pets", write_folders(tmp_path / "b", side=9)).stderr
    assert cache.describe("pets") == first
    assert imported("pets", tmp_path / "b", "--replace").description.fingerprint != first.fingerprint


def test_shrinking_averages_pixels_and_scales_the_crop(tmp_path):
    write_hub_cifar(tmp_path / "hub")
    full, half = imported("mine", tmp_path / "hub"), cache.load("mine", 16)
    assert (half.train.samples.shape, half.description.modality.augmentation.padding) == ((10, 16, 16, 3), 2)
    assert half.train.samples.float().mean() == pytest.approx(full.train.samples.float().mean(), abs=0.5)
    assert half.train.samples.float().std() < full.train.samples.float().std() / 2


def test_one_data_set_of_a_torchvision_root_never_stands_in_for_another(tmp_path, small):
    small("mnist", Facts((1, 28, 28), 2, 2))
    (tmp_path / "root/cifar-10-batches-py").mkdir(parents=True)
    for split in ("train", "t10k"):
        write_idx(tmp_path / f"root/FashionMNIST/raw/{split}-images-idx3-ubyte", np.stack([GLYPH] * 2))
        write_idx(tmp_path / f"root/FashionMNIST/raw/{split}-labels-idx1-ubyte", np.arange(2))
    for path in ("root", "root/FashionMNIST/raw"):
        assert "not another data set's" in refusal("import", "mnist", tmp_path / path)
    assert imported("fashion-mnist-few", tmp_path / "root").description.facts.shape == (1, 28, 28)


@pytest.mark.parametrize(
    ("files", "sizes"),
    [
        ({"train_test_split/train.parquet": 10, "train_test_split/test.parquet": 4}, (10, 4)),
        ({"train/0.parquet": 6, "train/1.parquet": 4, "val/0.parquet": 2}, (10, 2)),
        ({"train_val.parquet": 10}, (8, 2)),
    ],
)
def test_no_file_is_in_both_splits(tmp_path, files, sizes):
    for name, count in files.items():
        write_parquet(tmp_path / "data" / name, noise(count, 8, 8), label=np.arange(count) % 2)
    data = imported("mine", tmp_path / "data")
    assert (len(data.train.labels), len(data.test.labels)) == sizes


def test_a_class_can_be_called_train(tmp_path):
    data = imported("vehicles", write_folders(tmp_path / "v", classes=("bus", "train")))
    assert data.description.class_names == ("bus", "train")
