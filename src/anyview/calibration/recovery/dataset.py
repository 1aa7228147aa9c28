"""A stored dataset as seen through a recovered rig."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from importlib.metadata import version

import numpy as np

from anyview.calibration.recovery.rig import RecoveredRig, posed_image
from anyview.cameras.calibration import Calibration
from anyview.cameras.lens import Lens
from anyview.depth.registry import estimate_millimetres
from anyview.depth.source import DepthSource, PosedImage
from anyview.episode import keys
from anyview.episode.corrections import at_times
from anyview.episode.motion import Motion
from anyview.episode.units import as_millimetres
from anyview.importers.source import Source
from anyview.store.computed import Compute, ComputedStream, DatasetView
from anyview.store.dataset import Dataset
from anyview.store.episodes import EpisodeSource

_CAMERA_KEYS = keys.rgb, keys.depth, keys.intrinsics, keys.extrinsics


class PreparedDataset(Dataset):
    """A dataset with what a recovered rig adds.

    It has the true joints and hand poses, undistorted pictures with their intrinsics and poses, and depth.

    Pictures are computed when they are read. Episodes in which a camera has no trusted pose are `untrusted`.
    """

    def __init__(self, source: Source, rig: RecoveredRig, device: str = "cpu") -> None:
        stored = source.dataset or DatasetView(source.stored)
        vars(self).update(vars(stored))
        self.source, self.rig, self._stored, self._device = source, rig, stored, device
        self.columns, self.streams, self._untrusted = dict(self.columns), dict(self.streams), dict(self._untrusted)
        self.mounts = {name: rig.calibration.mounts.get(name, mount) for name, mount in source.mounts.items()}
        if source.applied is None:  # Otherwise `calibrate` has corrected them.
            self._correct_motion()
        elif (hands := source.whole_motion.base_from_hands) is not None:
            self.columns[keys.EE_POSES] = hands.astype(np.float32)
        recipe = f"{rig.digest()} {version('lerobot_policy_anyview')}{self._stored.variant()}"
        for name in self.mounts:
            recovered = name in rig.posed and not has_calibration(self._stored, name)
            if recovered:
                self._add_calibration(name)
            distorts = recovered and any(lens.distorts for lens in self._lenses(name))
            if distorts:
                self._compute(keys.rgb(name), name, partial(self._undistorted, keys.rgb(name), name), recipe)
            if name in rig.estimated:
                self._compute(keys.depth(name), name, partial(self._estimated, name), recipe)
            elif self.has_depth(name) and recovered and (distorts or rig.depth_scale(name) != 1):
                self._compute(keys.depth(name), name, partial(self._measured, name, distorts), recipe)

    @property
    def calibration(self) -> Calibration:
        return self.rig.calibration

    @property
    def findings(self) -> tuple[str, ...]:
        return self.rig.findings

    def digest(self, episodes: int | None = None) -> str:
        return self._stored.digest(episodes)

    def task_and_lab(self, episode: int) -> tuple[str, str | None]:
        return self._stored.task_and_lab(episode)

    def posed_images(self, cameras: Sequence[str], episode: int, frames: Sequence[int]) -> list[dict[str, PosedImage]]:
        """Return, for each frame, the pictures of those cameras whose pose is trusted."""
        rows = self.bounds[episode] + np.asarray(frames)
        moments: list[dict[str, PosedImage]] = [{} for _ in frames]
        for name in (x for x in cameras if episode not in self._untrusted.get(x, ())):
            arrays = {key(name): self.columns[key(name)][rows] for key in (keys.intrinsics, keys.extrinsics)}
            arrays[keys.rgb(name)] = self.images(keys.rgb(name), episode, frames)
            seen = self._seen(name, episode, frames).joint_positions
            assert seen is not None
            for i, images in enumerate(moments):
                images[name] = posed_image({key: x[i] for key, x in arrays.items()}, name, seen[i])
        return moments

    def _correct_motion(self) -> None:
        stored = {x: self.columns[x] for x in (keys.STATE, keys.JOINT_POSITIONS, keys.EE_POSE) if x in self.columns}
        if self.rig.calibration.robot is None:
            return
        motion = Motion.join(
            [self.rig.motion({k: x[self.rows(i)] for k, x in stored.items()}) for i in range(len(self))]
        )
        self.columns |= motion.columns()

    def _add_calibration(self, name: str) -> None:
        """Untrusted frames get NaN for a pose, and a lens of the others'."""
        result, lens = self.rig.calibration.cameras[name], self._lenses(name)[0]
        intrinsics = np.tile(lens.intrinsics.astype(np.float32), (self.frame_count, 1, 1))
        poses = np.full((self.frame_count, 4, 4), np.nan, np.float32)
        for group in (x for x in result.groups if x.estimate.trusted):
            assert group.estimate.lens is not None and group.estimate.pose is not None
            for segment in group.segments:
                rows, pose = self.bounds[segment.episode] + np.asarray(segment.frames), group.estimate.pose
                if result.mount == "wrist":
                    pose = self._seen(name, segment.episode, segment.frames).base_from_ee @ pose
                intrinsics[rows], poses[rows] = group.estimate.lens.intrinsics, pose
        self.columns |= {keys.intrinsics(name): intrinsics, keys.extrinsics(name): poses}
        self._untrusted[name] = np.unique(self.episode_of(np.flatnonzero(np.isnan(poses[:, 0, 0])))).tolist()

    def _lenses(self, name: str) -> list[Lens]:
        estimates = (group.estimate for group in self.rig.calibration.cameras[name].groups)
        return [x.lens for x in estimates if x.trusted and x.lens is not None]

    def _seen(self, name: str, episode: int, frames: Sequence[int]) -> Motion:
        """The robot as these pictures show it."""
        motion = Motion.from_columns(self.columns).take(self.rows(episode))
        motion = motion.carrying(name, self.rig.calibration.robot) if self.mounts[name] == "wrist" else motion
        return at_times(motion, np.asarray(frames) - self.rig.latency(name))

    def _compute(self, key: str, name: str, compute: Compute, recipe: str) -> None:
        size = self.streams[keys.rgb(name)].size
        self.streams[key] = ComputedStream(key, size, key == keys.depth(name), compute, recipe)

    def _undistorted(self, key: str, name: str, episode: int, frames: Sequence[int]) -> np.ndarray:
        return self.rig.calibration.cameras[name].undistort(episode, frames, self._stored.images(key, episode, frames))

    def _measured(self, name: str, distorts: bool, episode: int, frames: Sequence[int]) -> np.ndarray:
        key = keys.depth(name)
        metres = (
            self._undistorted(key, name, episode, frames) if distorts else self._stored.images(key, episode, frames)
        )
        return as_millimetres(metres / self.rig.depth_scale(name))

    @cached_property
    def depth_source(self) -> DepthSource:
        return self.rig.depth_source(self._device)

    def _estimated(self, name: str, episode: int, frames: Sequence[int]) -> np.ndarray:
        cameras = self.rig.estimated if self.depth_source.joins_cameras else [name]
        depth = np.zeros((len(frames), *self.streams[keys.rgb(name)].size), np.uint16)
        for own, images in zip(depth, self.posed_images(cameras, episode, frames), strict=True):
            if name in images:
                own[:] = estimate_millimetres(self.depth_source, images)[name]
        return depth


def has_calibration(dataset: EpisodeSource, camera: str) -> bool:
    return keys.intrinsics(camera) in dataset.columns and keys.extrinsics(camera) in dataset.columns


def with_cameras(dataset: Dataset, fed_by: Mapping[str, str]) -> Dataset:
    """A view with only the cameras that are keys of `fed_by`, each showing what the camera that is its value shows."""
    view = copy(dataset)
    others = {key(name) for name in dataset.mounts for key in _CAMERA_KEYS}
    renamed = {key(new): key(old) for new, old in fed_by.items() for key in _CAMERA_KEYS}
    for part in ("columns", "streams"):
        own = getattr(dataset, part)
        kept = {key: x for key, x in own.items() if key not in others}
        setattr(view, part, kept | {new: own[old] for new, old in renamed.items() if old in own})
    view.mounts = {new: dataset.mounts[old] for new, old in fed_by.items()}
    view._untrusted = {new: dataset.untrusted([old]) for new, old in fed_by.items()}
    return view
