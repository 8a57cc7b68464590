"""Made-up inputs. A marked image has its split, class and number as its red, green and blue."""

import gzip
import io
import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from fl.data import cache
from fl.data.dataset import Dataset
from fl.files import cache_folder
from tests.support import call

TRAIN, TEST, OTHER = 1, 2, 3
CLASSES = ("ant", "bee", "cat")
GLYPH = np.zeros((28, 28), np.uint8)
GLYPH[4:24, 6], GLYPH[4, 6:20], GLYPH[12, 6:14] = 255, 255, 255  # an F


def noise(count, *shape):
    return np.random.default_rng(0).integers(0, 256, (count, *shape), np.uint8)


def encoded(image, kind="PNG", **options):
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image)
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def marked(split, label, number):
    return np.full((8, 8, 3), (split, label, number), np.uint8)


def write(path, content):
    """Text, bytes, or an image as a PNG under any extension."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        content = content.encode()
    path.write_bytes(content if isinstance(content, bytes) else encoded(content))
    return path


def write_classes(folder, split, count, classes=CLASSES, name="{kind}/{number}.png"):
    """`count` marked images of each class."""
    for label, kind in enumerate(classes):
        for number in range(count):
            write(folder / name.format(kind=kind, number=number), marked(split, label, number))
    return folder


def write_train_and_test(root, train="train", test="test", classes=CLASSES):
    """Ten training and three test images of each class."""
    write_classes(root / train, TRAIN, 10, classes)
    write_classes(root / test, TEST, 3, classes)
    return root


def write_flat(folder, split, count, name="{}.png"):
    """Marked images whose three classes take turns. Returns each file's name and class."""
    rows = [(name.format(number), number % 3) for number in range(count)]
    for number, (file, label) in enumerate(rows):
        write(folder / file, marked(split, label, number))
    return rows


def write_parquet(path, images, kind="PNG", image="img", names=None, **columns):
    """`names` are those of a Hugging Face `ClassLabel`."""
    table = pa.table({image: [{"bytes": encoded(each, kind), "path": None} for each in images], **columns})
    if names:
        features = {"label": {"names": list(names), "_type": "ClassLabel"}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)
    return path


def write_rows(path, split, count, **more):
    """A Parquet file of marked images whose three classes take turns."""
    images = [marked(split, number % 3, number) for number in range(count)]
    return write_parquet(path, images, **{"label": np.arange(count) % 3} | more)


def write_hub_cifar(folder, kind="PNG"):
    for split in ("train", "test"):
        path = folder / f"plain_text/{split}-00000-of-00001.parquet"
        write_parquet(path, noise(10, 32, 32, 3), kind, label=range(10))


def write_idx(path, array):
    content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype(np.uint8).tobytes()
    write(path, gzip.compress(content) if path.suffix == ".gz" else content)


class Result(NamedTuple):
    data: Dataset
    printed: str

    @property
    def sizes(self):
        """Of the training split and the test split, and the number of classes."""
        return len(self.data.train.labels), len(self.data.test.labels), self.data.description.facts.classes


def imported(path, *options, name="mine"):
    done = call("data", "import", name, path, *options)
    assert done.returncode == 0, done.stderr
    return Result(cache.load(done.stdout.partition(":")[0]), done.stdout)


def imported_as_marked(path, *options, held_out=False):
    """Also holds that each image is in the split and the class that it is marked with."""
    result = imported(path, "--replace", *options)
    for split, mark in ((result.data.train, TRAIN), (result.data.test, TRAIN if held_out else TEST)):
        assert set(split.samples[:, 0, 0, 0].tolist()) == {mark}
        assert split.samples[:, 0, 0, 1].tolist() == split.labels.tolist()
    return result


def cache_content():
    return {path: path.read_bytes() for path in cache_folder().rglob("*") if path.is_file()}


def refusal(path, *options, name="mine"):
    """The one line with which the import ends, having left the cache as it was."""
    before = cache_content()
    done = call("data", "import", name, path, *options)
    messages = [line for line in done.stderr.splitlines() if line and not line.startswith("Decoded")]
    assert (done.returncode, len(messages), cache_content()) == (2, 1, before), done.stdout + done.stderr
    return messages[0]
