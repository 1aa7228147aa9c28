"""One demonstration, in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from anyview.episode import keys
from anyview.episode.motion import Motion
from anyview.errors import AnyviewError

Mount = Literal["static", "wrist"]


@dataclass(frozen=True, eq=False)
class Footage:
    """One camera's frames."""

    rgb: np.ndarray
    """(t h w 3) uint8."""
    depth: np.ndarray | None = None
    """(t h w) floats: z-depth in metres on the colour grid, 0 for none."""
    intrinsics: np.ndarray | None = None
    """(t 3 3)."""
    base_from_camera: np.ndarray | None = None
    """(t 4 4)."""
    mount: Mount = "static"


@dataclass(frozen=True, eq=False)
class Episode:
    """One demonstration, as arrays with one row a frame. Action t was taken on seeing frame t.

    Attributes:
        cameras: Each camera's frames, by name.
        action: (t n), as is the `state`, in the robot's own units.
        base_from_ee: (t 4 4), the end effector's pose in metres.
        joint_positions: (t joints), in radians or metres.
        task: The instruction.
        lab: Where it was recorded, for episodes that share a calibration error.
    """

    cameras: Mapping[str, Footage]
    action: np.ndarray | None = None
    state: np.ndarray | None = None
    base_from_ee: np.ndarray | None = None
    joint_positions: np.ndarray | None = None
    task: str = ""
    lab: str | None = None
    joint_origins: np.ndarray | None = None
    """(t joints 3), in the base frame, from the base outwards."""
    base_from_hands: np.ndarray | None = None
    """(t arms 4 4): every arm's end effector, where there are several."""
    aligned: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not self.cameras or len(self) == 0:
            raise AnyviewError("An episode needs at least one camera and one frame.")
        shapes: dict[str, tuple[int, ...]] = {keys.EE_POSE: (4, 4)}
        if self.joint_origins is not None:
            shapes[keys.JOINT_ORIGINS] = (*self.joint_origins.shape[1:2], 3)
        if self.base_from_hands is not None:
            shapes[keys.EE_POSES] = (*self.base_from_hands.shape[1:2], 4, 4)
        for name, footage in self.cameras.items():
            if name.endswith(keys.DEPTH_SUFFIX) or "/" in name:
                raise AnyviewError(f"Rename camera {name!r}: a name can neither end in '_depth' nor hold a slash.")
            if footage.rgb.dtype != np.uint8 or footage.rgb.shape[3:] != (3,):
                raise AnyviewError(
                    f"Camera {name!r}: images must be uint8 of shape (frames, height, width, 3), "
                    f"not {footage.rgb.dtype} of shape {footage.rgb.shape}."
                )
            if footage.depth is not None and footage.depth.dtype.kind != "f":
                raise AnyviewError(f"Camera {name!r}: depth has type {footage.depth.dtype}. Pass floats in metres.")
            size = footage.rgb.shape[1:3]
            shapes |= {keys.depth(name): size} if self.aligned else {}
            shapes |= {keys.intrinsics(name): (3, 3), keys.extrinsics(name): (4, 4)}
        for key, values in self.columns().items():
            expected = (len(self), *shapes.get(key, values.shape[1:]))
            if values.shape != expected:
                raise AnyviewError(f"{key} has shape {values.shape}, but this episode needs {expected}.")

    def __len__(self) -> int:
        return len(next(iter(self.cameras.values())).rgb)

    def columns(self) -> dict[str, np.ndarray]:
        """The arrays that are present, under their dataset keys."""
        columns: dict[str, np.ndarray | None] = {}
        for name, footage in self.cameras.items():
            columns[keys.rgb(name)] = footage.rgb
            columns[keys.depth(name)] = footage.depth
            columns[keys.intrinsics(name)] = footage.intrinsics
            columns[keys.extrinsics(name)] = footage.base_from_camera
        columns |= self.motion.columns()
        columns[keys.STATE] = self.state
        columns[keys.ACTION] = self.action
        return {key: values for key, values in columns.items() if values is not None}

    def take(self, frames: Sequence[int]) -> Episode:
        """Return only these frames."""
        columns = {key: values[list(frames)] for key, values in self.columns().items()}
        return self.from_columns(columns, self.mounts, self.task, self.lab)

    @property
    def motion(self) -> Motion:
        return Motion(self.base_from_ee, self.joint_positions, self.joint_origins, self.base_from_hands)

    @property
    def mounts(self) -> dict[str, Mount]:
        return {name: footage.mount for name, footage in self.cameras.items()}

    @classmethod
    def from_columns(
        cls, columns: Mapping[str, np.ndarray], mounts: Mapping[str, Mount], task: str = "", lab: str | None = None
    ) -> Episode:
        """Undo `columns`, for the cameras named in `mounts`."""
        cameras = {
            name: Footage(
                columns[keys.rgb(name)],
                columns.get(keys.depth(name)),
                columns.get(keys.intrinsics(name)),
                columns.get(keys.extrinsics(name)),
                mount,
            )
            for name, mount in mounts.items()
        }
        return cls(
            cameras,
            action=columns.get(keys.ACTION),
            state=columns.get(keys.STATE),
            base_from_ee=columns.get(keys.EE_POSE),
            joint_positions=columns.get(keys.JOINT_POSITIONS),
            task=task,
            lab=lab,
            joint_origins=columns.get(keys.JOINT_ORIGINS),
            base_from_hands=columns.get(keys.EE_POSES),
        )
