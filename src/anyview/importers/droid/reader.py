"""One raw episode's folder, or any folder above many."""

import logging
from collections.abc import Iterator
from itertools import batched, islice
from pathlib import Path
from typing import Any

import numpy as np

from anyview.cameras.files import read_cameras
from anyview.cameras.lens import Lens, rescaled
from anyview.episode import keys
from anyview.episode.episode import Episode, Mount
from anyview.errors import AnyviewError, require_choice
from anyview.files import read_json
from anyview.importers.droid.corrections import Corrections
from anyview.importers.droid.recordings import Recording
from anyview.importers.droid.trajectory import ACTIONS, FRANKA, NAMES, RATE, read_trajectory
from anyview.importers.formats import droid_episodes
from anyview.importers.reader import FRAMES_A_PART, Reader, SettingsError
from anyview.importers.settings import ImportSettings

log = logging.getLogger(__name__)

_MOUNTS: dict[str, Mount] = {"ext1": "static", "ext2": "static", "wrist": "wrist"}
_FRAMES_SHORT = 2  # A video may end this much before its trajectory, and still count as whole.


class DroidReader(Reader):
    fps, action_spec, robot, names, applies_lenses = RATE, ACTIONS, FRANKA, NAMES, True

    def __init__(self, path: Path, settings: ImportSettings) -> None:
        super().__init__(path, settings)
        for name in settings.cameras:
            require_choice("camera", name, _MOUNTS)
        self._mounts = {name: mount for name, mount in _MOUNTS.items() if self.keeps(name)}
        self._corrections = Corrections(settings.corrections)
        self._lenses = {name: x.lens for name, x in read_cameras(settings, list(self._mounts)).items() if x.lens}
        for name in (name for name, lens in self._lenses.items() if lens.distorts):
            raise SettingsError(f"The lens given for {name} distorts, but DROID's videos are rectified. Give their K.")
        if not (self._corrections.has_lenses or self._lenses):
            log.warning("DROID's episodes hold no intrinsics, so there is no stereo depth either. See --corrections.")

    def episodes(self) -> list[str]:
        files = [file.relative_to(self.path) for file in droid_episodes(self.path)]
        if failed := len(files) - len(files := [file for file in files if "failure" not in file.parts]):
            log.info("%d episodes in `failure` folders are passed over. Name such a folder to import them.", failed)
        corrected = sum(self._corrections.has_pose(file.stem.removeprefix("metadata_")) for file in files)
        log.info("%d of %d episodes have a corrected pose. The rest keep the recorded ones.", corrected, len(files))
        return [file.as_posix() for file in files]

    def parts(self, name: str) -> Iterator[Episode]:
        metadata, folder = read_json(self.path / name), (self.path / name).parent
        episode, serials = Path(name).stem.removeprefix("metadata_"), self._serials(metadata)
        trajectory = read_trajectory(folder / "trajectory.h5", serials.values(), serials.get("wrist"))
        numbers, recordings = dict(trajectory.columns), {}
        depths = ((self.settings.depth or self.path) / name).parent
        for camera, serial in serials.items():
            mount, lens = self._mounts[camera], self._lens(episode, camera, serial)
            recordings[camera] = own = Recording(folder, depths, serial, mount, lens, self.settings)
            poses = trajectory.stored_poses[serial]
            if mount == "wrist":
                poses = numbers[keys.EE_POSE] @ poses
            elif (corrected := self._corrections.pose(episode, serial)) is not None:
                poses = np.broadcast_to(corrected, poses.shape)
            numbers[keys.extrinsics(camera)] = poses
            if own.lens is not None and own.lens.size is not None:
                intrinsics = rescaled(own.lens.intrinsics, own.lens.size, own.size)
                numbers[keys.intrinsics(camera)] = np.tile(intrinsics, (len(poses), 1, 1))

        filmed = min(own.count for own in recordings.values())
        if filmed < len(trajectory.acted) - _FRAMES_SHORT:
            raise AnyviewError(f"A video in {folder} has {filmed} frames for {len(trajectory.acted)} steps.")
        if not len(steps := np.flatnonzero(trajectory.acted[:filmed])):
            raise AnyviewError("The robot is never driven in it.")
        streams = {camera: own.frames(steps) for camera, own in recordings.items()}
        task = self._corrections.instruction(episode) or str(metadata.get("current_task") or "")
        for run in batched(steps, FRAMES_A_PART):
            columns = {key: values[list(run)] for key, values in numbers.items()}
            for camera, stream in streams.items():
                rgb, depth = zip(*islice(stream, len(run)), strict=True)
                columns[keys.rgb(camera)] = np.stack(rgb)
                columns |= {} if depth[0] is None else {keys.depth(camera): np.stack(depth)}
            yield Episode.from_columns(columns, self._mounts, task, metadata.get("lab"))

    def _serials(self, metadata: dict[str, Any]) -> dict[str, str]:
        return {camera: str(metadata[f"{camera}_cam_serial"]) for camera in self._mounts}

    def _lens(self, episode: str, camera: str, serial: str) -> Lens | None:
        lens = self._lenses.get(camera) or self._corrections.lens(episode, serial)
        if lens is None and self._corrections.has_lenses:
            raise AnyviewError(f"intrinsics.json has no lens for camera {serial}, in this episode or any other.")
        return lens
