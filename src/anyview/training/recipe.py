"""The best geometry that a dataset allows, by our own measurements."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from anyview.encoders import GeometryName, Origin
from anyview.episode import keys
from anyview.store.dataset import Dataset

# From fewer camera poses than this, rays are a constant that the policy leans on, and it does worse than with none.
_LEAST_POSES = 3
_SAME_POSE = 0.05


@dataclass(frozen=True)
class GeometryChoice:
    geometry: GeometryName
    reason: str
    origin: Origin = "gripper"
    without_depth: list[str] = field(default_factory=list)


def choose_recipe(dataset: Dataset, cameras: list[str], geometries: Collection[GeometryName]) -> GeometryChoice:
    """Choose the best geometry for a dataset.

    It goes by what the dataset holds. What it holds and is impossible is refused later, not passed over.
    """
    lenses = [x for x in cameras if keys.intrinsics(x) in dataset.columns]
    calibrated = [x for x in lenses if keys.extrinsics(x) in dataset.columns]
    deep = [x for x in calibrated if dataset.has_depth(x)]
    has_gripper = keys.EE_POSE in dataset.columns
    origin: Origin = "gripper" if has_gripper else "base"
    from_base = "" if has_gripper else f" It is fixed to the base, since there is no {keys.EE_POSE}."

    if deep and ("canonical" in geometries or has_gripper):
        flat = [x for x in cameras if x not in deep]
        others = f" Colour alone comes from: {', '.join(flat)}." * bool(flat)
        reason = f"There are depth and calibration for: {', '.join(deep)}.{others}{from_base}"
        return GeometryChoice("canonical" if "canonical" in geometries else "rope", reason, origin, flat)
    if deep:
        return GeometryChoice("rgb", f"This policy's 3D positions need {keys.EE_POSE}, which the dataset lacks.")
    if uncalibrated := [x for x in cameras if x not in calibrated]:
        risk = "so the policy will fail if a camera moves. `anyview calibrate` says what it lacks"
        return GeometryChoice("rgb", f"There is no trusted calibration for: {', '.join(uncalibrated)}, {risk}.")
    if "rays" not in geometries:
        return GeometryChoice("rgb", "No camera has depth, and this policy takes no rays.")
    if max(_pose_count(dataset, x) for x in cameras) < _LEAST_POSES:
        return GeometryChoice(
            "rgb", f"No camera has depth, and rays do harm when no fixed camera has {_LEAST_POSES} poses."
        )
    return GeometryChoice("rays", f"There is calibration from many poses, but no depth.{from_base}", origin)


def _pose_count(dataset: Dataset, camera: str) -> int:
    """How many clearly different poses a fixed camera starts its episodes in, up to as many as matter."""
    poses = dataset.columns[keys.extrinsics(camera)][dataset.bounds[:-1]].reshape(len(dataset), -1)
    count = 0
    while len(poses) and count < _LEAST_POSES and dataset.mounts[camera] == "static":
        poses, count = poses[np.abs(poses - poses[0]).max(1) > _SAME_POSE], count + 1
    return count
