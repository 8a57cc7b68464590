"""Whatever the layout, it is refused, or each image lands in its own split and class."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from fl.data import cache
from tests.fl.importing.inputs import cache_content, marked, write, write_parquet
from tests.support import call

TRAIN_NAMES = ("train", "Training", "seg_train", "Final_Training", "trainSet")
TEST_NAMES = ("test", "Testing", "seg_test", "Final_Test")
VALIDATION_NAMES = ("val", "validation", "dev", "eval")
ODD_NAMES = ("extra", "B", "unseen", "train_more", "test2", "other/train", "other/test")
CLASS_NAMES = (
    ("ant", "bee", "cat"),
    ("0", "1", "2"),
    ("1", "2", "10"),
    ("00003", "00007", "00042"),
    ("bus", "car", "train"),
    ("Big cat", "café", "x.y"),
)
"""Each in the order of its class numbers."""
PER_CLASS = 4


@dataclass(frozen=True)
class Layout:
    form: str
    wrapper: str
    inner: str
    """A wrapper within each part."""
    classes: tuple[str, ...]
    parts: tuple[str, ...]
    """The first is for training."""
    expected_test: str | None
    is_ordinary: bool


@st.composite
def layouts(draw):
    train = draw(st.sampled_from(TRAIN_NAMES))
    test = draw(st.none() | st.sampled_from(TEST_NAMES))
    validation = draw(st.none() | st.sampled_from(VALIDATION_NAMES))
    odd = draw(st.just([]) | st.lists(st.sampled_from(ODD_NAMES), max_size=2, unique=True))
    return Layout(
        form=draw(st.sampled_from(("folders", "nested folders", "table", "parquet", "shards", "parquet folders"))),
        wrapper=draw(st.sampled_from(("", "data", "archive/v1", "train_test_split"))),
        inner=draw(st.sampled_from(("", "images"))),
        classes=draw(st.sampled_from(CLASS_NAMES)),
        parts=tuple(name for name in (train, test, validation, *odd) if name),
        expected_test=test or validation,
        is_ordinary=not odd,
    )


def marks_of(part_number):
    return [(part_number, label, number) for number in range(PER_CLASS) for label in range(3)]


def write_files(folder, layout, marks):
    rows = ["file,label"]
    for position, mark in enumerate(marks):
        kind = layout.classes[mark[1]]
        subfolder = {"folders": kind, "nested folders": f"{kind}/images", "table": ""}[layout.form]
        write(folder / layout.inner / subfolder / f"{position}.png", marked(*mark))
        rows.append(f"{position}.png,{kind}")
    if layout.form == "table":
        write(folder / "labels.csv", "\n".join(rows))
    write(folder / ".DS_Store", "")


def write_shards(stem, layout, marks):
    shards = {
        "parquet": {"": marks},
        "shards": {"-00000-of-00002": marks[:5], "-00001-of-00002": marks[5:]},
        "parquet folders": {"/0000": marks[:5], "/0001": marks[5:]},
    }
    for ending, rows in shards[layout.form].items():
        labels = [layout.classes[label] for _, label, _ in rows]
        if labels[0].isdecimal():
            labels = [int(label) for label in labels]
        write_parquet(Path(f"{stem}{ending}.parquet"), [marked(*mark) for mark in rows], label=labels)


def found_in(split):
    """The marks of its images, each of which must be in its own class."""
    marks = [tuple(mark) for mark in split.samples[:, 0, 0].tolist()]
    assert [label for _, label, _ in marks] == split.labels.tolist()
    return sorted(marks)


@settings(max_examples=80)
@given(layout=layouts())
def test_a_layout_is_refused_or_has_every_image_in_its_own_split_and_class(layout):
    before = cache_content()
    with tempfile.TemporaryDirectory() as root:
        for number, part in enumerate(layout.parts):
            writer = write_files if layout.form in ("folders", "nested folders", "table") else write_shards
            writer(Path(root, layout.wrapper, part), layout, marks_of(number))
        done = call("data", "import", "mine", root, "--replace")
    if done.returncode:
        assert not layout.is_ordinary, done.stderr
        assert (done.returncode, cache_content()) == (2, before)
        assert "--train" in done.stderr or "--test" in done.stderr
        return

    data = cache.load("mine")
    train, test = found_in(data.train), found_in(data.test)
    test_part = layout.parts[test[0][0]]
    if test_part == layout.parts[0]:
        assert (sorted(train + test), layout.expected_test) == (sorted(marks_of(0)), None)
    else:
        assert (train, test) == (sorted(marks_of(0)), sorted(marks_of(test[0][0])))
        assert test_part in (layout.expected_test, "test2")
    left_out = [line for line in done.stdout.splitlines() if line.startswith("Left out") and "12 samples" in line]
    assert len(left_out) == len(set(layout.parts) - {layout.parts[0], test_part})
