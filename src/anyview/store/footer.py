"""Rebuild the footer of a Parquet file whose writer was killed. No library reads such a file.

The row groups are on the disk, as runs of pages. Page headers and the footer are in Thrift's compact protocol, and the
field numbers below are those of parquet.thrift in apache/parquet-format.
"""

import io
import os
import shutil
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

_MAGIC = b"PAR1"
_TRUE, _FALSE, _I32, _I64, _BINARY, _LIST, _STRUCT = 1, 2, 5, 6, 8, 9, 12
_PHYSICAL = ("BOOLEAN", "INT32", "INT64", "INT96", "FLOAT", "DOUBLE", "BYTE_ARRAY", "FIXED_LEN_BYTE_ARRAY")
_SNAPPY, _RLE_DICTIONARY = 1, 8
_DICTIONARY_HEADER = 7
_ENCODING_IN = {5: 2, _DICTIONARY_HEADER: 2, 8: 4}  # By the page's own header: data, dictionary, or data of version 2.

Field = tuple[int, int, Any]
"""Its number, its Thrift type and its value. A list's value is its items' type and the items."""


@dataclass(frozen=True)
class _Page:
    start: int
    stop: int
    is_dictionary: bool
    values: int
    encoding: int


def lacks_footer(path: Path) -> bool:
    with path.open("rb") as file:
        begins = file.read(len(_MAGIC)) == _MAGIC
        file.seek(max(path.stat().st_size - len(_MAGIC), file.tell()))
        return begins and file.read() != _MAGIC


def restore_footer(path: Path, schema: pa.Schema, out: Path) -> None:
    """Copy a file of LeRobot's writer to `out`, with a footer that lists its whole row groups.

    That writer compresses with Snappy, begins every column but a boolean one with a dictionary, and ends a row with a
    plain number.
    """
    pq.ParquetWriter(empty := io.BytesIO(), schema).close()
    leaves, groups, rows = list(pq.ParquetFile(empty).schema), [], 0
    with path.open("rb") as file:
        pages = deque(_pages(file))
    while chunks := _row_group(pages, leaves):
        count = sum(page.values for page in chunks[-1] if not page.is_dictionary)
        columns = [_column_chunk(leaf, own) for leaf, own in zip(leaves, chunks, strict=True)]
        size = chunks[-1][-1].stop - chunks[0][0].start
        groups.append([(1, _LIST, (_STRUCT, columns)), (2, _I64, size), (3, _I64, count)])
        rows += count
    # A field that comes again replaces the first, so the empty file's footer needs only its rows appended.
    footer = empty.getvalue()[len(_MAGIC) : -len(_MAGIC) - 5]
    footer += _encoded(_STRUCT, [(3, _I64, rows), (4, _LIST, (_STRUCT, groups))])
    with shutil.copyfile(path, out).open("ab") as copy:
        copy.write(footer + len(footer).to_bytes(4, "little") + _MAGIC)


def _pages(file: BinaryIO) -> Iterator[_Page]:
    """Every page up to the first that is cut short or damaged."""
    size, start = file.seek(0, os.SEEK_END), len(_MAGIC)
    while True:
        file.seek(start)
        try:
            header = _decoded(file, _STRUCT)
            [kind], stop = header.keys() & _ENCODING_IN.keys(), file.tell() + header[3]
            if not file.tell() <= stop <= size:
                return
            yield _Page(start, stop, kind == _DICTIONARY_HEADER, header[kind][1], header[kind][_ENCODING_IN[kind]])
        except IndexError, KeyError, TypeError, ValueError, OSError, OverflowError, RecursionError:
            return
        start = stop


def _row_group(pages: deque[_Page], leaves: list[pq.ColumnSchema]) -> list[list[_Page]]:
    """Take each column's pages, or return nothing if the group is not whole."""
    chunks = []
    for leaf, following in zip(leaves, [*leaves[1:], leaves[0]], strict=True):
        if not pages or pages[0].is_dictionary == (leaf.physical_type == "BOOLEAN"):
            return []
        own = [pages.popleft()]
        while pages and not pages[0].is_dictionary:
            if following.physical_type == "BOOLEAN" and pages[0].encoding != _RLE_DICTIONARY:
                break
            own.append(pages.popleft())
        if own[-1].is_dictionary:
            return []
        chunks.append(own)
    return chunks


def _column_chunk(leaf: pq.ColumnSchema, pages: list[_Page]) -> list[Field]:
    data, size = [page for page in pages if not page.is_dictionary], pages[-1].stop - pages[0].start
    fields: list[Field] = [
        (1, _I32, _PHYSICAL.index(leaf.physical_type)),
        (2, _LIST, (_I32, sorted({page.encoding for page in pages}))),
        (3, _LIST, (_BINARY, [leaf.path.encode()])),
        (4, _I32, _SNAPPY),
        (5, _I64, sum(page.values for page in data)),
        (6, _I64, size),
        (7, _I64, size),
        (9, _I64, data[0].start),
    ]
    if pages[0].is_dictionary:
        fields.append((11, _I64, pages[0].start))
    return [(2, _I64, 0), (3, _STRUCT, fields)]


def _decoded(file: BinaryIO, kind: int) -> Any:
    """Read a value of a page header. Its strings, which are statistics, are skipped."""
    if kind in (_TRUE, _FALSE):
        return kind == _TRUE
    if kind == _STRUCT:
        fields, number = {}, 0
        while byte := file.read(1)[0]:
            number = number + (byte >> 4) if byte >> 4 else _decoded(file, _I32)
            fields[number] = _decoded(file, byte & 15)
        return fields
    if kind not in (_I32, _I64, _BINARY):
        raise ValueError(kind)
    value = 0
    for shift in range(0, 70, 7):
        value |= ((byte := file.read(1)[0]) & 127) << shift
        if byte < 128:
            break
    return file.seek(value, os.SEEK_CUR) if kind == _BINARY else (value >> 1) ^ -(value & 1)


def _encoded(kind: int, value: Any) -> bytes:
    if kind == _STRUCT:
        return b"".join(bytes([own]) + _encoded(_I32, number) + _encoded(own, x) for number, own, x in value) + b"\0"
    if kind == _LIST:
        return bytes([0xF0 | value[0]]) + _varint(len(value[1])) + b"".join(_encoded(value[0], x) for x in value[1])
    return _varint(len(value)) + value if kind == _BINARY else _varint(2 * value)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
