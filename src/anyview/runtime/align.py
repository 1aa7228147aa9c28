"""Tell how far each camera is from where it stood in training: by the arm, or else by the background."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from anyview.calibration.live.fingers import SlipTracker
from anyview.calibration.methods.colour.scene import Match, Scene, find_scene, match_scenes
from anyview.calibration.recovery.dataset import has_calibration
from anyview.calibration.recovery.rig import RIG, RecoveredRig
from anyview.cameras.lens import Lens, resize, usual_intrinsics
from anyview.episode import keys
from anyview.episode.sampling import evenly
from anyview.errors import AnyviewError
from anyview.policies.weights import CONFIG, find_file
from anyview.runtime.completion import Completion
from anyview.runtime.offsets import Offset
from anyview.runtime.training_data import dataset_of, recovered
from anyview.runtime.webcam import WebcamTracker
from anyview.store.dataset import Dataset
from anyview.store.layout import INFO

log = logging.getLogger(__name__)

_SAME_PICTURE = 0.005  # The shift of the background, in widths, within which a camera is back.
_BACK = 0.03, 2.0  # The same by the arm: a share of the camera's distance from the base, and degrees.
_EPISODES = 8  # Whose first pictures are compared, to find where a camera usually stood.


@dataclass(frozen=True, eq=False)
class Target:
    """One camera as it was in training."""

    rgb: np.ndarray
    lens: Lens | None = None
    base_from_camera: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Alignment:
    """One camera as it is now."""

    back: bool
    offset: Offset | None = None
    by: str | None = None
    """What shows the offset: the `arm`, the `fingers` or the `background`."""

    def describe(self) -> dict[str, Any]:
        offset = self.offset
        move = None if offset is None or offset.move is None else offset.move.tolist()
        turn = None if offset is None else offset.turn.tolist()
        return {"back": self.back, "by": self.by, "move": move, "turn": turn, "advice": self.advice()}

    def advice(self) -> str:
        if self.back:
            return "It is back in its place."
        if self.offset is None:
            return "It shows too little of what it showed in training. Aim it at the arm and the table."
        distance = "" if self.offset.metres is None else f"{100 * self.offset.metres:.1f} cm and "
        steps = ", ".join(self.offset.advice()) or "shift it sideways or in height, since only its aim matches"
        return f"It is {distance}{self.offset.degrees:.1f}° off: {steps}."


class Aligner:
    """Compares live pictures with those of a dataset or a checkpoint. It never moves the arm.

    Args:
        source: A dataset's folder, or a checkpoint.
        robot: The robot's name or file, where the dataset's `robot_type` does not say.
        use_arm: Off where there will be no joints to read, which spares calibrating the dataset.
    """

    def __init__(self, source: str | Path, robot: Path | None = None, use_arm: bool = True) -> None:
        self._rig, self.targets = _training_views(source, robot, use_arm)
        self._scenes = {name: Scene(x.rgb) for name, x in self.targets.items()}
        self._trackers: dict[str, WebcamTracker] = {}
        self._slips = {} if self._rig is None else {name: SlipTracker(x) for name, x in self._rig.fingers.items()}

    def update(self, observation: Mapping[str, Any]) -> dict[str, Alignment]:
        """Judge each camera that the observation has. With the robot's state, the arm is used too."""
        if not (cameras := [name for name in self.targets if keys.rgb(name) in observation]):
            raise AnyviewError(
                f"The cameras in training were {', '.join(self.targets)}, and these are "
                f"{', '.join(keys.cameras_in(observation))}. Give them the names that they had."
            )
        return {name: self._judge(name, observation) for name in cameras}

    def overlay(self, observation: Mapping[str, Any], found: Mapping[str, Alignment]) -> np.ndarray:
        """Return the live pictures side by side, each blended with its picture from training and framed."""
        pictures = []
        for name, alignment in found.items():
            trained = self.targets[name].rgb
            size = 480, round(480 * trained.shape[1] / trained.shape[0])
            blend = cv2.addWeighted(resize(observation[keys.rgb(name)], size), 0.6, resize(trained, size), 0.4, 0)
            cv2.rectangle(blend, (0, 0), size[::-1], (40, 200, 60) if alignment.back else (230, 50, 40), 10)
            pictures.append(blend)
        return np.hstack(pictures)

    def _judge(self, name: str, observation: Mapping[str, Any]) -> Alignment:
        target, rgb = self.targets[name], observation[keys.rgb(name)]
        if abs(rgb.shape[0] * target.rgb.shape[1] / (rgb.shape[1] * target.rgb.shape[0]) - 1) > 0.01:
            raise AnyviewError(
                f"Camera {name!r} gives {rgb.shape[1]}×{rgb.shape[0]}, and had {target.rgb.shape[1]}×"
                f"{target.rgb.shape[0]} in training. Set it to that size, or another of the same proportions."
            )
        seen = self._calibrated(name, observation)
        if name in self._slips and seen is not None:
            return self._by_fingers(self._slips[name], seen, name)
        match = find_scene(self._scenes[name], Scene(resize(rgb, (target.rgb.shape[0], target.rgb.shape[1]))))
        by_scene = Alignment(False) if match is None else _by_background(match, target)
        if by_scene.back or seen is None or target.base_from_camera is None:
            return by_scene
        assert self._rig is not None
        if name not in self._trackers:
            options = {"hint_holds": False, "fits_zeros": self._rig.has_hobby_motors}
            self._trackers[name] = WebcamTracker(self._rig, name, target.base_from_camera, **options)
        if (lock := self._trackers[name].update(seen)).basis not in ("fit", "rough") or lock.base_from_camera is None:
            return by_scene
        offset, distance = (
            Offset.between(lock.base_from_camera, target.base_from_camera),
            np.linalg.norm(target.base_from_camera[:3, 3]),
        )
        near = bool((offset.metres or 0) < _BACK[0] * distance) and offset.degrees < _BACK[1]
        if (
            near and by_scene.offset is not None and by_scene.offset.degrees < 2 * _BACK[1]
        ):  # The background tells a small offset better.
            return by_scene
        return Alignment(near, offset, "arm")

    def _calibrated(self, name: str, observation: Mapping[str, Any]) -> dict[str, Any] | None:
        """The camera's undistorted picture with its lens and the true joints, if the arm can be used."""
        rig, lens = self._rig, self.targets[name].lens
        if rig is None or name not in {*rig.appearances, *rig.fingers}:
            return None
        if (joints := keys.JOINT_POSITIONS if rig.calibration.joint_map is None else keys.STATE) not in observation:
            return None
        own = {key: observation[key] for key in (keys.rgb(name), joints)}
        if lens is not None and name not in rig.posed:
            own[keys.intrinsics(name)] = lens.at_size(own[keys.rgb(name)].shape[:2]).intrinsics
        return Completion(rig, [keys.rgb(name)], None, [name]).calibrated([own], 1)[0]

    def _by_fingers(self, slip: SlipTracker, seen: Mapping[str, Any], name: str) -> Alignment:
        for _ in range(2):  # It believes only what it has seen twice.
            slip.update(seen[keys.rgb(name)], seen[keys.JOINT_POSITIONS])
        return (
            Alignment(slip.degrees < _BACK[1], Offset.turned(slip.camera_from_trained), "fingers")
            if slip.sees
            else Alignment(False)
        )


def _by_background(match: Match, target: Target) -> Alignment:
    intrinsics = usual_intrinsics(match.size) if target.lens is None else target.lens.at_size(match.size).intrinsics
    before, after = (np.linalg.norm(x - x.mean(0), axis=1).mean() for x in match.rays(intrinsics))
    offset = Offset.turned(match.before_from_after(intrinsics).T, float(before / after - 1))
    return Alignment(match.shift < _SAME_PICTURE, offset, "background")


def _training_views(
    source: str | Path, robot: Path | None, use_arm: bool
) -> tuple[RecoveredRig | None, dict[str, Target]]:
    if not Path(source, INFO).is_file():
        folder = find_file(source, CONFIG).parent
        if (folder / RIG).is_file() and (own := RecoveredRig.load(folder)).appearances and own.posed:
            wrists = {name: Target(np.zeros_like(own.references[0].rgb)) for name in own.fingers}
            return own, wrists | {name: _usual_place(own, name) for name in own.posed if name not in wrists}
        source = dataset_of(source)
    dataset, rig = Dataset(source), None
    try:
        rig = recovered(dataset, list(dataset.mounts), robot, depth="plane").rig if use_arm else None
    except AnyviewError as error:
        log.info("The arm cannot be used, so the background alone is compared. %s", error)
    posed = () if rig is None else rig.posed
    return rig, {x: _usual_place(rig, x) if rig and x in posed else _usual_view(dataset, x) for x in dataset.mounts}


def _usual_place(rig: RecoveredRig, camera: str) -> Target:
    """Of a calibrated camera's places, the one where it stood for the most frames."""
    result = rig.calibration.cameras[camera]
    groups = [(x.rgb, result.group_at(x.episode, x.frame)) for x in rig.references if x.camera == camera]
    rgb, group = max(((a, b) for a, b in groups if b), key=lambda x: sum(len(y.frames) for y in x[1].segments))
    return Target(rgb, group.estimate.lens, group.estimate.pose)


def _usual_view(dataset: Dataset, camera: str) -> Target:
    """The first picture of the episode whose background most others share, and of those the latest."""
    episodes = evenly(len(dataset), _EPISODES)[::-1]
    pictures = [dataset.images(keys.rgb(camera), x, [0])[0] for x in episodes]
    scenes = list(map(Scene, pictures))
    matches = ([match_scenes(a, b) for b in scenes] for a in scenes)
    best = int(np.argmax([sum(x is not None and x.shift < _SAME_PICTURE for x in row) for row in matches]))
    if not has_calibration(dataset, camera):
        return Target(pictures[best])
    intrinsics, pose = (
        dataset.columns[x(camera)][dataset.bounds[episodes[best]]] for x in (keys.intrinsics, keys.extrinsics)
    )
    return Target(pictures[best], Lens(intrinsics.astype(float), pictures[best].shape[:2]), pose.astype(float))
