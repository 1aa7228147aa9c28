"""The one way to bring an observation into anyview's layout, and to check it. It loads no torch."""

import reprlib
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from anyview.episode import keys
from anyview.episode.units import as_metres
from anyview.episode.validation import require_camera_poses, require_intrinsics, require_metres, require_poses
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
    """Copy an observation's fields, with colour as (h w 3) uint8, depth as (h w) metres and all else as float32."""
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


def channels_last[A](image: A) -> A:
    """Return a view of (*b 3 h w) colour, an array or a tensor, as (*b h w 3). That layout is kept as it is."""
    array: Any = image
    return (
        array.swapaxes(-3, -2).swapaxes(-2, -1) if array.ndim > 2 and array.shape[-3] == 3 != array.shape[-1] else array
    )


def full_scale(key: str, colour: Any) -> int:
    """Return the value of white in an array or a tensor, which is 1 for floats, and refuse colour that passes it."""
    full, low, high = 1 if "float" in str(colour.dtype) else 255, float(colour.min()), float(colour.max())
    if not (low >= 0 and high <= full * 1.001):
        raise AnyviewError(f"{key} runs from {low:.3g} to {high:.3g}. Use uint8, or finite floats from 0 to 1.")
    return full


def gripper_positions(observation: Mapping[str, np.ndarray]) -> np.ndarray | None:
    """Return (arms 3) for one observation, if it has the end effectors' poses."""
    hands = observation.get(keys.EE_POSES, observation.get(keys.EE_POSE))
    return None if hands is None else hands.reshape(-1, 4, 4)[:, :3, 3]


def require_geometry(
    observation: Mapping[str, Any], sizes: Mapping[str, tuple[int, ...]], used: Collection[str]
) -> None:
    """Refuse intrinsics, poses and depth that no real rig could have, of those among `used`.

    Values are arrays or tensors with any batch axes, and depth is in metres. `sizes` has the (height, width) of each
    camera's colour.
    """

    def numbers(values: Any) -> np.ndarray:
        array = np.asarray(values.detach().float().cpu() if hasattr(values, "detach") else values)
        return array.reshape(-1, *array.shape[-2:])

    checks: dict[str, Callable[[np.ndarray], None]] = dict.fromkeys(
        (keys.EE_POSE, keys.EE_POSES), partial(require_poses, "The values")
    )
    for camera, (height, width) in sizes.items():
        checks[keys.intrinsics(camera)] = partial(require_intrinsics, camera, size=(height, width))
        checks[keys.extrinsics(camera)] = partial(require_camera_poses, camera)
        checks[keys.depth(camera)] = partial(require_metres, camera)
    for key in (x for x in checks if x in used and x in observation):
        values = observation[key][..., ::8, ::8] if key.endswith(keys.DEPTH_SUFFIX) else observation[key]
        try:
            checks[key](numbers(values))
        except AnyviewError as error:
            raise AnyviewError(f"{key}: {error}") from None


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
        raise AnyviewError(f"{key} is not finite at {np.argwhere(~finite)[0].tolist()}.")
    return array


def _colour(key: str, array: np.ndarray, field: Field) -> np.ndarray:
    array = channels_last(array)
    _require_picture(key, array, (3,), field)
    if array.dtype == np.uint8:
        return array.copy()
    return np.rint(array * (255 / full_scale(key, array))).astype(np.uint8, order="C")


def _depth(key: str, array: np.ndarray, field: Field) -> np.ndarray:
    array = array.squeeze() if array.ndim == 3 else array
    _require_picture(key, array, (), field)
    return as_metres(array)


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
