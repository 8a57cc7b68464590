"""Class folders, as data sets are published and as people keep them."""

import io
import shutil
import tarfile
import zipfile

import pytest

from tests.fl.importing.inputs import (
    CLASSES,
    OTHER,
    TEST,
    TRAIN,
    imported,
    imported_as_marked,
    marked,
    refusal,
    write,
    write_classes,
    write_flat,
    write_train_and_test,
)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training", "testing"),
        ("train", "eval"),
        ("Train", "val"),
        ("TrainSet", "testset"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("my_test_data/v2/train", "my_test_data/v2/valid"),
        ("train/images", "test/images"),
    ],
)
def test_the_users_own_split_is_used_and_printed(tmp_path, train, test):
    result = imported_as_marked(write_train_and_test(tmp_path, train, test))
    assert (result.sizes, result.data.description.class_names) == ((30, 9, 3), CLASSES)
    assert f"Training split: 30 images from {train.split('/')[0]}" in result.printed
    assert f"Test split: 9 images from {test.split('/')[0]}" in result.printed
    assert "Left out: nothing" in result.printed


def test_splits_may_lie_within_the_classes(tmp_path):
    write_classes(tmp_path, TRAIN, 10, name="{kind}/train/{number}.png")
    write_classes(tmp_path, TEST, 3, name="{kind}/test/{number}.png")
    assert imported_as_marked(tmp_path).sizes == (30, 9, 3)


def test_parts_beside_the_two_splits_are_named_and_can_be_chosen(tmp_path):
    write_train_and_test(tmp_path)
    write_classes(tmp_path / "val", TRAIN, 2)
    write_flat(tmp_path / "seg_pred/seg_pred", OTHER, 4)
    result = imported_as_marked(tmp_path)
    assert result.sizes == (30, 9, 3)
    assert "Left out: val, 6 samples" in result.printed
    assert "Left out: seg_pred, 4 samples (it has no labels)" in result.printed
    assert imported_as_marked(tmp_path, "--train", "train/", "--train", tmp_path / "val").sizes == (36, 9, 3)


@pytest.mark.parametrize(("train", "test"), [("train", "unseen"), ("A", "B"), ("gallery", "test")])
def test_no_split_is_guessed_at(tmp_path, train, test):
    write_train_and_test(tmp_path, train, test)
    message = refusal(tmp_path)
    assert "--train" in message
    assert "--test" in message
    assert imported_as_marked(tmp_path, "--train", train, "--test", test).sizes == (30, 9, 3)


def test_two_data_sets_are_not_merged(tmp_path):
    write_train_and_test(tmp_path, "cells/train", "cells/test")
    write_train_and_test(tmp_path, "organs/train", "organs/test")
    assert "2 training parts" in refusal(tmp_path)
    assert "Test split: 9 images from cells/test" in imported(tmp_path, "--train", "cells/train").printed
    assert imported_as_marked(tmp_path, "--exclude", "organs").sizes == (30, 9, 3)


def test_a_misspelt_part_gets_the_real_ones_back(tmp_path):
    assert "the parts are" in refusal(write_train_and_test(tmp_path), "--test", "tset")


@pytest.mark.parametrize("classes", [("bus", "train"), ("bullet_train", "cat", "dog", "eel", "test tube")])
def test_a_class_may_be_called_like_a_split(tmp_path, classes):
    result = imported_as_marked(write_classes(tmp_path / "one", TRAIN, 5, classes), held_out=True)
    assert result.data.description.class_names == classes
    result = imported_as_marked(write_train_and_test(tmp_path / "two", classes=classes))
    assert result.data.description.class_names == classes


def test_train_and_test_never_become_classes(tmp_path):
    write_flat(tmp_path / "train", TRAIN, 9)
    write_flat(tmp_path / "test", TEST, 9)
    assert "no table labels them" in refusal(tmp_path)


def test_an_unlabelled_test_part_is_named_and_a_fifth_held_out(tmp_path):
    write_classes(tmp_path / "train", TRAIN, 10)
    write_flat(tmp_path / "test/unknown", OTHER, 4)
    result = imported_as_marked(tmp_path, held_out=True)
    assert result.sizes == (24, 6, 3)
    assert "a fixed fifth, held out" in result.printed
    assert "Left out: test, 4 samples (it has no labels)" in result.printed


def test_a_test_part_in_an_unreadable_format_is_not_passed_over(tmp_path):
    write(write_classes(tmp_path / "my_test_data/train", TRAIN, 10) / "notes.txt", "Photos of mine")
    assert imported_as_marked(tmp_path, held_out=True).sizes == (24, 6, 3)
    write(tmp_path / "my_test_data/val/ant/0.heic", "")
    assert refusal(tmp_path).endswith("--exclude my_test_data/val")


def test_a_test_class_that_training_lacks_is_refused(tmp_path):
    write_train_and_test(tmp_path)
    write(tmp_path / "test/dog/0.png", marked(TEST, 3, 0))
    assert "the training split lacks: dog" in refusal(tmp_path)
    result = imported_as_marked(tmp_path, "--exclude", "test/dog")
    assert "Left out: 1 file (--exclude test/dog): test/dog/0.png" in result.printed


def test_a_test_part_may_have_a_single_class(tmp_path):
    write_classes(tmp_path / "train", TRAIN, 10)
    write(tmp_path / "test/bee/0.png", marked(TEST, 1, 0))
    assert "the test split has no sample of ant, cat" in imported_as_marked(tmp_path).printed
    (tmp_path / "test/bee").rename(tmp_path / "test/dog")
    assert "the training split lacks: dog" in refusal(tmp_path)


def test_the_level_of_the_classes_is_not_guessed_at(tmp_path):
    for site in ("north", "south"):
        write_train_and_test(tmp_path, f"train/{site}", f"test/{site}")
    assert "--class-level 2" in refusal(tmp_path)
    assert imported_as_marked(tmp_path, "--class-level", 2).sizes == (60, 18, 3)
    assert imported(tmp_path, "--class-level", 1, "--replace").data.description.class_names == ("north", "south")


@pytest.mark.parametrize("numbers", [range(1, 11), (2, 10, 700), range(12)])
def test_numbered_classes_keep_their_order_and_close_up(tmp_path, numbers):
    result = imported_as_marked(write_train_and_test(tmp_path, classes=[str(number) for number in numbers]))
    assert result.data.description.facts.classes == len(numbers)
    assert ("renumbered" in result.printed) == (numbers != range(12))


def test_a_class_spelt_otherwise_in_the_test_part_is_the_same_class(tmp_path):
    write_train_and_test(tmp_path)
    (tmp_path / "test/cat").rename(tmp_path / "test/Cat")
    assert "'Cat' and 'cat' are one class" in imported_as_marked(tmp_path).printed
    assert "lacks: Cat" in refusal(tmp_path, "--class-case", "keep")


def test_training_classes_that_differ_by_case_need_a_decision_unless_they_are_letters(tmp_path):
    write_classes(tmp_path / "words", TRAIN, 5, ("Cat", "cat", "dog"))
    assert "--class-case merge" in refusal(tmp_path / "words")
    assert imported(tmp_path / "words", "--class-case", "merge").sizes == (12, 3, 2)
    assert imported_as_marked(tmp_path / "words", "--class-case", "keep", held_out=True).sizes == (12, 3, 3)
    letters = write_classes(tmp_path / "letters", TRAIN, 5, ("@", "A", "a"))
    assert imported_as_marked(letters, held_out=True).sizes == (12, 3, 3)


def test_clutter_is_left_out_and_named(tmp_path):
    write_train_and_test(tmp_path)
    (tmp_path / "train/ant/0.png").rename(tmp_path / "train/ant/0.PNG")
    for name in ("train/ant/@eaDir/0.png/THUMB.jpg", "__MACOSX/train/ant/0.png", "train/.ipynb_checkpoints/0.png"):
        write(tmp_path / name, marked(OTHER, 0, 0))
    write(tmp_path / "train/cover.png", marked(OTHER, 0, 0))
    for name in ("train/ant/._0.png", "train/bee/Thumbs.db", "train/bee/new.heic", "README.md"):
        write(tmp_path / name, "no image")
    (tmp_path / "train/dog").mkdir()
    result = imported_as_marked(tmp_path)
    assert result.sizes == (30, 9, 3)
    for name in ("@eaDir", "__MACOSX", ".ipynb", "cover.png", "._0.png", "Thumbs.db", "new.heic", "README.md", "dog"):
        assert name in result.printed


def test_links_are_followed_once(tmp_path):
    root = write_train_and_test(tmp_path / "data")
    write_classes(tmp_path / "elsewhere", TRAIN, 20, classes=("ant",))
    (root / "train/ant/more").symlink_to(tmp_path / "elsewhere")
    assert imported_as_marked(root).sizes == (50, 9, 3)
    links = {"again": tmp_path / "elsewhere", "loop": root / "train", "up": tmp_path, "gone.png": "no", "self": "self"}
    for name, target in links.items():
        (root / "train/ant" / name).symlink_to(target)
    result = imported_as_marked(root)
    assert result.sizes == (50, 9, 3)
    for line in ("20 files (a second way to the same file)", "2 links (leads back", "2 files (a broken link"):
        assert f"Left out: {line}" in result.printed


def test_a_test_part_that_is_a_link_to_the_training_part_is_refused(tmp_path):
    write_classes(tmp_path / "train", TRAIN, 5)
    (tmp_path / "test").symlink_to("train")
    assert "links to one file" in refusal(tmp_path)


def test_copies_of_training_images_in_the_test_split_are_counted(tmp_path):
    write_train_and_test(tmp_path)
    shutil.copy(tmp_path / "train/ant/7.png", tmp_path / "test/ant")
    assert "an exact copy of 1 test sample" in imported(tmp_path).printed


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_gives_the_same_data_as_its_folder(tmp_path, kind):
    root = write_train_and_test(tmp_path / "data")
    archive = shutil.make_archive(tmp_path / "packed", kind, tmp_path, "data")
    assert imported_as_marked(archive).data.description == imported_as_marked(root).data.description
    with open(archive, "r+b") as file:  # noqa: PTH123
        file.truncate(500)
    assert "cannot unpack packed" in refusal(archive)


def test_each_split_may_be_an_archive(tmp_path):
    root = write_train_and_test(tmp_path / "data")
    for split in ("test", "train"):
        shutil.make_archive(root / split, "zip", root / split)
        shutil.rmtree(root / split)
        assert imported_as_marked(root).sizes == (30, 9, 3)
    assert imported_as_marked(shutil.make_archive(tmp_path / "all", "zip", root)).sizes == (30, 9, 3)


def test_an_archive_cannot_write_outside_its_scratch_folder(tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    for name in ("../escaped.png", str(outside / "escaped.png")):
        with zipfile.ZipFile(tmp_path / "bad.zip", "w") as archive:
            archive.writestr(name, "content")
        assert "lies outside it" in refusal(tmp_path / "bad.zip")
    with tarfile.open(tmp_path / "bad.tar", "w") as archive:
        link = tarfile.TarInfo("door")
        link.type, link.linkname = tarfile.SYMTYPE, str(outside)
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("door/escaped.png"), io.BytesIO())
    refusal(tmp_path / "bad.tar")
    assert list(outside.iterdir()) == []
