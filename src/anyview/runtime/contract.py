"""What an observation must hold. It is told to each client, and each request is held to it."""

import reprlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from anyview.errors import AnyviewError

Kind = Literal["colour", "depth", "numbers", "text"]
_TYPES = {"colour": "uint8", "depth": "float32", "numbers": "float32", "text": "str"}
_LONGEST_TEXT, _SIDES = 10_000, (8, 4096)


@dataclass(frozen=True)
class Field:
    kind: Kind
    shape: tuple[int, ...]
    """A picture's is that in training. It may come in another size."""
    unit: str
    required: bool = True
    hint: bool = False
    """Whether the policy can do without it, so that a value which makes no sense is passed over."""

    def describe(self) -> dict[str, Any]:
        return vars(self) | {"shape": list(self.shape), "dtype": _TYPES[self.kind]}

    @classmethod
    def from_description(cls, fields: Mapping[str, Any]) -> Field:
        return cls(fields["kind"], tuple(fields["shape"]), fields["unit"], fields["required"], fields["hint"])


def conform(observation: Mapping[str, Any], fields: Mapping[str, Field]) -> dict[str, Any]:
    """A copy of the fields, with colour as (h w 3) uint8, depth as (h w) metres and all else as float32."""
    if not isinstance(observation, Mapping):
        raise AnyviewError(f"An observation is a map of the dataset's keys, not {reprlib.repr(observation)}.")
    if absent := [key for key, field in fields.items() if field.required and observation.get(key) is None]:
        raise AnyviewError(f"The observation lacks {', '.join(absent)}.")
    result = {}
    for key, field in fields.items():
        if observation.get(key) is not None:
            with suppress(*[AnyviewError] * field.hint):
                result[key] = _read(key, field, observation[key])
    return result


def _read(key: str, field: Field, value: Any) -> Any:
    if field.kind == "text":
        if not isinstance(value, str) or len(value) > _LONGEST_TEXT:
            raise AnyviewError(f"{key} must be text of up to {_LONGEST_TEXT} characters, not {reprlib.repr(value)}.")
        return value
    try:
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    except ValueError, TypeError:
        array = np.array(None)
    if array.dtype.kind not in "iuf":
        raise AnyviewError(f"{key} must be an array of numbers, not {reprlib.repr(value)}.")
    with np.errstate(over="ignore"):
        array = {"colour": _colour, "depth": _depth, "numbers": _numbers}[field.kind](key, array, field)
    if array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
        if field.kind != "depth":
            raise AnyviewError(f"{key} is not finite at {np.argwhere(~finite)[0].tolist()}.")
        array[~finite] = 0
    return array


def _colour(key: str, array: np.ndarray, field: Field) -> np.ndarray:
    if array.ndim == 3 and array.shape[0] == 3:
        array = np.moveaxis(array, 0, 2)
    _require_picture(key, array, (3,), field)
    if array.dtype == np.uint8:
        return array.copy()
    full, (low, high) = 1 if array.dtype.kind == "f" else 255, (array.min(), array.max())
    if not (low >= 0 and high <= full * 1.001):
        raise AnyviewError(f"{key} runs from {low:.3g} to {high:.3g}. Use uint8, or finite floats from 0 to 1.")
    return np.rint(array * (255 / full)).astype(np.uint8, order="C")


def _depth(key: str, array: np.ndarray, field: Field) -> np.ndarray:
    array = array.squeeze() if array.ndim == 3 else array
    _require_picture(key, array, (), field)
    depth = array.astype(np.float32, order="C")
    return depth if array.dtype.kind == "f" else np.divide(depth, np.float32(1000), out=depth)


def _numbers(key: str, array: np.ndarray, field: Field) -> np.ndarray:
    if array.shape != field.shape:
        raise AnyviewError(f"{key} has shape {array.shape}, but must have {field.shape}: {field.unit}.")
    return array.astype(np.float32)


def _require_picture(key: str, array: np.ndarray, channels: tuple[int, ...], field: Field) -> None:
    sides = array.shape[:2]
    if array.ndim < 2 or array.shape[2:] != channels or min(sides) < _SIDES[0] or max(sides) > _SIDES[1]:
        raise AnyviewError(
            f"{key} has shape {array.shape}, but must be one picture such as {field.shape}, with sides of {_SIDES[0]} "
            f"to {_SIDES[1]} pixels."
        )
