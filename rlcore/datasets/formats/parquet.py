"""Reads Parquet a batch at a time, after measuring how far it expands."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, product
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.compute
import pyarrow.parquet

from rlcore.datasets.source import (
    LONG_ROW,
    MAX_FILE_BYTES,
    MAX_ROW_BYTES,
    MAX_ROWS,
    Numbered,
    Rows,
    Source,
    too_large,
    too_many_rows,
)
from rlcore.errors import UserError

_BATCH_ROWS = 128  # of up to 1 MB each
_MEASURED_ROWS = 65_536
_SMALL_CHUNK = 4_000_000  # bytes


def read(path: Path, source: Source) -> Rows:
    with _explained(source.name):
        facts = pyarrow.parquet.read_metadata(path)
    if sum(facts.row_group(index).total_byte_size for index in range(facts.num_row_groups)) > MAX_FILE_BYTES:
        raise too_large(source.name, unpacked=True)
    if facts.num_rows > MAX_ROWS:
        raise too_many_rows(source.name)
    return Rows(_rows(path, source.name), "Parquet", facts.num_rows, "row")


def _rows(path: Path, name: str) -> Numbered:
    def batches() -> Iterator[Any]:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield from file.iter_batches(_BATCH_ROWS, use_threads=False)

    with _explained(name):
        # The stated size counts a repeated value once, so measure before the slow part.
        for sizes in (_encoded_sizes(path, name), (sum(map(_size, batch.columns)) for batch in batches())):
            if any(total > MAX_FILE_BYTES for total in accumulate(sizes)):
                raise too_large(name, unpacked=True)
        yield from enumerate((row for batch in batches() for row in _as_typed(batch).to_pylist()), start=1)


def _encoded_sizes(path: Path, name: str) -> Iterator[int]:
    """The least that each column of each row group expands to, found without expanding it.

    Even one batch of a small file may not fit in memory.
    """
    facts = pyarrow.parquet.read_metadata(path)
    columns = [facts.schema.column(index) for index in range(facts.num_columns)]
    with pyarrow.parquet.ParquetFile(path, read_dictionary=[column.path for column in columns]) as file:
        for group, (index, column) in product(range(facts.num_row_groups), enumerate(columns)):
            chunk = facts.row_group(group).column(index)
            if chunk.num_values > MAX_ROW_BYTES * max(facts.row_group(group).num_rows, 1):
                raise UserError(f"{name} has a list in {column.path} that is {LONG_ROW}. Remove that column.")
            yield chunk.num_values * max(column.length, 1)
            if _is_dictionary(chunk):
                for batch in file.reader.iter_batches(_MEASURED_ROWS, [group], [index], use_threads=False):
                    yield _size(batch.column(0))


def _is_dictionary(chunk: Any) -> bool:
    """Whether it is texts that can be read as a dictionary, with little more memory than its own takes."""
    if (
        chunk.physical_type != "BYTE_ARRAY"
        or not chunk.has_dictionary_page
        or "DELTA" in str(chunk.encodings)
    ):
        return False
    share = (chunk.data_page_offset - chunk.dictionary_page_offset) / max(chunk.total_compressed_size, 1)
    return bool(share > 0.5 or chunk.total_uncompressed_size < _SMALL_CHUNK)


def _size(array: Any) -> int:
    """The bytes of its values, with each of a dictionary's counted as often as it is used."""
    if isinstance(array, pyarrow.ExtensionArray):
        return _size(array.storage)
    if isinstance(array, pyarrow.StructArray):
        return sum(map(_size, array.flatten()))
    if pyarrow.types.is_nested(array.type):
        return _size(array.values)
    if isinstance(array, pyarrow.DictionaryArray):  # only texts and bytes are read as one
        return pyarrow.compute.binary_length(array.dictionary).take(array.indices).sum().as_py() or 0
    return int(array.nbytes)


def _as_typed(batch: Any) -> Any:
    """Widened directly, a 32-bit 0.1 would read as 0.10000000149."""
    for index, field in enumerate(batch.schema):
        if field.type == "float32":
            batch = batch.set_column(index, field.name, batch.column(index).cast("string").cast("float64"))
    return batch


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = str(error).partition("\n")[0].rstrip(". ")
        raise UserError(f"{name} cannot be read as Parquet ({cause}). Export or copy it again.") from None
