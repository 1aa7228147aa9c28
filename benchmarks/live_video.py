"""Replay a real dataset as one stream through the colour tracker, `align` and the restorer.

    python benchmarks/live_video.py DATA/droid_video/one_rig --sheet restored.png

The reference is the offline calibration of the same recording, which also gives the lens and the arm's colours. The
sheet has, for the largest changes of aim: the moved camera's picture, that picture restored, and a true picture from
the camera's old place.
"""

from itertools import pairwise
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import tyro
from timing import publish

from anyview.calibration.methods.colour.scene import picture_shift
from anyview.episode import keys
from anyview.geometry.poses import pose_error
from anyview.geometry.projection import project
from anyview.runtime.align import Aligner
from anyview.runtime.colour_restore import ColourRestorer
from anyview.runtime.completion import Completion
from anyview.runtime.offsets import Offset
from anyview.runtime.restore import TrainedView
from anyview.runtime.training_data import recovered
from anyview.runtime.webcam import WebcamTracker
from anyview.store.dataset import Dataset

_CHANGE = 4.0  # Pixels between two episodes, by the offline poses or by the background, that are a change of aim.


def stream(data, camera):
    """Yield each frame's episode, row and calibrated observation."""
    completion = Completion(data.rig, [keys.rgb(camera)], None, [camera])
    for episode in range(len(data)):
        rows = range(*data.bounds[episode : episode + 2])
        pictures = data.source.stored.images(keys.rgb(camera), episode, range(len(rows)))
        frames = [
            {keys.rgb(camera): x, keys.STATE: data.columns[keys.STATE][row]}
            for x, row in zip(pictures, rows, strict=True)
        ]
        for t, row in enumerate(rows):
            yield episode, row, completion.calibrated(frames[max(t - 2, 0) : t + 1], 1)[0]


def follow(data, camera):
    tracker = WebcamTracker(data.rig, camera, None, hint_holds=False, fits_zeros=True)
    return [tracker.update(observation) for _, _, observation in stream(data, camera)]


def score(data, camera, locks):
    poses, hands = data.columns[keys.extrinsics(camera)].astype(float), data.columns[keys.EE_POSE][:, :3, 3]
    ends, intrinsics = data.bounds[1:] - 1, data.columns[keys.intrinsics(camera)][0]
    errors = [1000 * pose_error(locks[row].base_from_camera, poses[row], hands[row])[0] for row in ends]
    changes, reported = {}, [row for row, x in enumerate(locks) if x.moved and row > 5]
    for episode, row in enumerate(data.bounds[1:-1].tolist(), 1):
        before, after = (project(hands[::20], intrinsics, x)[0] for x in poses[row - 1 : row + 1])
        pictures = [
            data.source.stored.images(keys.rgb(camera), x, [t])[0]
            for x, t in [(episode - 1, data.length(episode - 1) - 1), (episode, 0)]
        ]
        changes[row] = float(np.median(np.linalg.norm(after - before, axis=1))), picture_shift(*pictures)
    real = {row for row, (fit, scene) in changes.items() if max(fit, scene or 0) > _CHANGE}
    small = {row for row, (fit, scene) in changes.items() if scene != 0}
    for row in reported:  # The table is bumped within an episode too.
        episode = int(data.episode_of(np.array(row)))
        frames = np.clip(row - data.bounds[episode] + np.array([-10, 5]), 0, data.length(episode) - 1).tolist()
        small |= {row} if picture_shift(*data.source.stored.images(keys.rgb(camera), episode, frames)) else set()
    return {
        "changes of aim": len(real),
        "found": sum(any(0 <= x - row < 10 for x in reported) for row in real),
        "false moves": sum(not any(0 <= x - row < 10 for row in small) for x in reported),
        "mm at each episode's end": np.round(errors, 1).tolist(),
        "frames on which a policy may drive": float(np.mean([x.checked for x in locks])),
        "frames with new joint zeros": sum(x.zeros is not None for x in locks),
    }


def guide(data, camera, with_state):
    """Return the degrees between `align`'s turn and the offline fit's, for each episode that is clearly turned."""
    aligner, angles = Aligner(data.root, use_arm=with_state), []
    target = aligner.targets[camera]
    home = target.base_from_camera
    for episode in range(len(data) if home is None else 0):
        if np.array_equal(data.source.stored.images(keys.rgb(camera), episode, [0])[0], target.rgb):
            home = data.columns[keys.extrinsics(camera)][data.bounds[episode]].astype(float)
    for episode in range(len(data)):
        row, pose = (
            data.bounds[episode] + 3,
            data.columns[keys.extrinsics(camera)][data.bounds[episode] + 3].astype(float),
        )
        observation = {keys.rgb(camera): data.source.stored.images(keys.rgb(camera), episode, [3])[0]}
        found = aligner.update(observation | ({keys.STATE: data.columns[keys.STATE][row]} if with_state else {}))[
            camera
        ]
        true = Offset.between(pose, home) if found.by == "arm" else Offset.turned(pose[:3, :3].T @ home[:3, :3])
        if true.degrees > 3:
            cosine = (
                None if found.offset is None else found.offset.turn @ true.turn / found.offset.degrees / true.degrees
            )
            angles.append(None if cosine is None else round(float(np.degrees(np.arccos(cosine)))))
    return angles


def sheet(data, locks):
    rows = []
    for camera in locks:
        poses, intrinsics = (data.columns[key(camera)].astype(float) for key in (keys.extrinsics, keys.intrinsics))
        turns = [pose_error(poses[a], poses[b], np.zeros(3))[1] for a, b in pairwise(data.bounds[:-1])]
        for episode in np.argsort(turns)[-2:].tolist():
            old = data.images(keys.rgb(camera), episode, [0])[0]
            view = TrainedView(intrinsics[0], poses[data.bounds[episode]], old.shape[:2], old)
            restorer = ColourRestorer(view, data.rig.plane, None)
            row = data.bounds[episode + 1] + 5
            *_, observation = next(x for x in stream(data, camera) if x[1] == row)
            observation[keys.extrinsics(camera)] = locks[camera][row].base_from_camera
            rows.append(
                np.hstack([observation[keys.rgb(camera)], restorer.restore(observation, camera)[keys.rgb(camera)], old])
            )
    return np.vstack(rows)


def main(
    dataset: tyro.conf.Positional[Path], sheet_file: Annotated[Path | None, tyro.conf.arg(name="sheet")] = None
) -> None:
    stored = Dataset(dataset)
    data = recovered(stored, list(stored.mounts), None, depth="plane")
    locks = {camera: follow(data, camera) for camera in data.rig.appearances}
    results = {camera: score(data, camera, own) for camera, own in locks.items()}
    for camera, result in results.items():
        result["align's degrees off, with the arm"] = guide(data, camera, True)
        result["align's degrees off, by the background"] = guide(data, camera, False)
    if sheet_file is not None:
        cv2.imwrite(str(sheet_file), sheet(data, locks)[..., ::-1])
    publish("live-video", results)


if __name__ == "__main__":
    tyro.cli(main)
