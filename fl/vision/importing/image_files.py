"""Images that are a file each, in class folders or with a table of labels."""

import numpy as np

from fl.data.importing.account import Account
from fl.data.importing.files import InputFile
from fl.data.importing.labelled_files import LabelledFiles, label_files
from fl.data.importing.samples import Samples, Splits, splits_of
from fl.errors import InputError
from fl.vision.importing.decoding import Decoder, Encoded
from fl.vision.importing.options import ImageOptions


def read_image_files(
    images: list[InputFile], tables: list[InputFile], options: ImageOptions, decoder: Decoder, account: Account
) -> Splits:
    if options.client_column:
        raise InputError("--client-column is for Parquet files that hold the images, and these are files of their own")
    train, test = label_files(images, tables, options, account)
    train_samples = _decode_files(train, decoder)
    test_samples = _decode_files(test, decoder) if test else None
    return splits_of(train_samples, test_samples)


def _decode_files(split: LabelledFiles, decoder: Decoder) -> Samples:
    images, is_usable = decoder.decode_all(map(_content_of, split.files), len(split.files), unit="file")
    return Samples(values=images, labels=np.array(split.labels)[is_usable], source=split.source)


def _content_of(file: InputFile) -> Encoded:
    try:
        return Encoded(file.name, file.read())
    except OSError as error:
        return Encoded(file.name, error.strerror or "it cannot be read")
