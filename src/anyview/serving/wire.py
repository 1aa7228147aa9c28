"""openpi's wire format: msgpack maps, in which an array is a map of its bytes, its type and its shape."""

import reprlib
from collections.abc import Collection
from itertools import count
from typing import Any

import msgpack
import numpy as np

from anyview.errors import AnyviewError

PROTOCOL_VERSION = 1
HISTORY, RESET, REQUEST_ID = "history", "reset", "id"
RULES = "safety"  # In the first message, as JSON.
_MOST_PARTS = 4096  # Lists and maps in one message, and entries in one of them.
_DAMAGE = (ValueError, TypeError, KeyError, OverflowError, msgpack.UnpackException)


def pack(message: dict[str, Any]) -> bytes:
    return msgpack.packb(message, default=_as_map)


def unpack(data: bytes, wanted: Collection[str] | None = None, limit: int | None = None) -> dict[str, Any]:
    """Fields that are not `wanted` are skipped unread. Each error names the field that it is in."""
    parts = count()

    def counted(part: Any) -> Any:
        if next(parts) > _MOST_PARTS:
            raise ValueError("it has too many lists and maps; send pictures as arrays")
        return _from_map(part) if isinstance(part, dict) else part

    limits = {"max_array_len": _MOST_PARTS, "max_map_len": _MOST_PARTS, "max_buffer_size": max(len(data), 1)}
    reader = msgpack.Unpacker(object_hook=counted, list_hook=counted, read_size=max(len(data), 1), **limits)
    reader.feed(data)
    oversized = limit is not None and len(data) > limit
    message, sizes, where = {}, {}, "The message"
    try:
        for _ in range(min(fields := reader.read_map_header(), _MOST_PARTS)):
            key, start = reader.unpack(), reader.tell()
            if not isinstance(key, str):
                raise ValueError(f"the key {reprlib.repr(key)} is not text")
            where = f"The field {key[:200]!r}"
            if oversized or (wanted is not None and key not in wanted):
                reader.skip()
            else:
                message[key] = reader.unpack()
            sizes[where], where = reader.tell() - start, "The message"
        if fields > _MOST_PARTS or reader.tell() != len(data):
            raise ValueError("it has too many fields, or bytes after its end")
    except _DAMAGE as error:
        cause = "it is cut short" if isinstance(error, msgpack.OutOfData) else str(error)[:200] or "it is not msgpack"
        raise AnyviewError(f"{where} cannot be read: {cause}. Send one msgpack map, as openpi's client does.") from None
    if oversized and sizes:
        largest = max(sizes, key=sizes.__getitem__)
        raise AnyviewError(
            f"The request has {len(data):,} bytes, and the limit is {limit:,}. {largest} alone has {sizes[largest]:,}. "
            "Send smaller pictures, or raise --max-megabytes."
        )
    return message


def _as_map(value: Any) -> dict[bytes, Any]:
    if isinstance(value, np.generic):
        return {b"__npgeneric__": True, b"data": value.item(), b"dtype": value.dtype.str}
    array = np.asarray(value)
    _number_type(array.dtype.str)
    data = array.ravel().view(np.uint8).data  # No copy, unless it is scattered.
    return {b"__ndarray__": True, b"data": data, b"dtype": array.dtype.str, b"shape": array.shape}


def _from_map(fields: dict[Any, Any]) -> Any:
    if b"__ndarray__" in fields:
        return np.frombuffer(fields[b"data"], _number_type(fields[b"dtype"])).reshape(fields[b"shape"])
    return fields[b"data"] if b"__npgeneric__" in fields else fields


def _number_type(name: Any) -> np.dtype:
    if not (isinstance(name, str) and name.lstrip("<>|=").isalnum() and np.dtype(name).kind in "biuf"):
        raise AnyviewError(f"an array must hold numbers, not {reprlib.repr(name)}")
    return np.dtype(name)
