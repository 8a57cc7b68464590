"""Images in the rows of Parquet files."""

from collections.abc import Iterator

import pyarrow as pa

from fl.data.importing.account import Account
from fl.data.importing.files import InputFile
from fl.data.importing.parquet import choose_column, read_shard, schema_of
from fl.data.importing.parquet_splits import ShardedSplit, split_shards
from fl.data.importing.samples import Samples, Splits, splits_of
from fl.errors import InputError
from fl.vision.importing.decoding import Decoder, Encoded
from fl.vision.importing.options import ImageOptions


def image_columns(file: InputFile) -> list[str]:
    """The columns of a Parquet file that hold bytes, bare or in Hugging Face's struct."""
    return [field.name for field in schema_of(file) if _holds_bytes(field.type)]


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return any(field.name == "bytes" for field in kind)
    if pa.types.is_dictionary(kind):
        return _holds_bytes(kind.value_type)
    return "binary" in str(kind) and not pa.types.is_nested(kind)


def read_parquet(
    files: list[InputFile], options: ImageOptions, decoder: Decoder, account: Account, *, is_alone: bool
) -> Splits:
    """`is_alone` says that the user has given just this file, which is then all the data whatever it is called."""
    shards = [read_shard(file, _image_column(file, options), options) for file in files]
    train, test, label_names = split_shards(shards, options, account, is_alone=is_alone)
    train_samples = _decode_rows(train, decoder)
    test_samples = _decode_rows(test, decoder) if test else None
    return splits_of(train_samples, test_samples, label_names)


def _image_column(file: InputFile, options: ImageOptions) -> str:
    names = schema_of(file).names
    column = choose_column(file, names, options.sample_column, ("image", "img"))
    if column:
        return column
    candidates = image_columns(file)
    if len(candidates) != 1:
        raise InputError(f"{file.name} has the columns {', '.join(names)}: name one with --image-column")
    return candidates[0]


def _decode_rows(split: ShardedSplit, decoder: Decoder) -> Samples:
    labels, owners = split.labels(), split.owners()
    images, is_usable = decoder.decode_all(_rows_of(split), len(labels), unit="row")
    if owners is not None:
        owners = owners[is_usable]
    return Samples(values=images, labels=labels[is_usable], owners=owners, source=split.source)


def _rows_of(split: ShardedSplit) -> Iterator[Encoded]:
    for shard in split.shards:
        file_name = shard.file.name
        for row, cell in shard.cells():
            content = cell.get("bytes") if isinstance(cell, dict) else cell
            if not isinstance(content, bytes):
                content = f"it has no encoded image in its column {shard.sample_column!r}"
            yield Encoded(f"row {row} of {file_name}", content)
