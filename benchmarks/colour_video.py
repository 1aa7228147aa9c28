"""Calibration from colour alone on real DROID video, which has no reference pose.

    python benchmarks/colour_video.py DATA SHEETS

DATA holds `droid_video/one_rig` and `droid_video/six_scenes`. SHEETS gets the model drawn over every view.
`fingertip_labels.csv` has the point midway between the fingers' ends. It is model-labelled, on bare frames a third of
the way through every other episode of `one_rig` and each of `six_scenes`, wherever both ends could be made out.
"""

import csv
import time
from collections.abc import Sequence
from itertools import batched, product
from pathlib import Path

import numpy as np
import tyro
from PIL import Image
from timing import publish

from anyview.calibration.calibrate import calibrate_source
from anyview.cameras.calibration import Calibration
from anyview.cameras.settings import SourceSettings
from anyview.episode.sampling import evenly
from anyview.geometry.poses import pose_error
from anyview.importers.source import Source
from anyview.report.overlay import overlay
from anyview.robots.mesh import robot_mesh

DATASETS, CAMERAS = ("one_rig", "six_scenes"), ("exterior_1", "exterior_2")
DROID = SourceSettings(robot=Path("droid"))
_HAND = 0.08  # Metres about the end effector, within which the model has only fingers ahead of it.


class Half(Source):
    """The first or the second half of every episode."""

    def __init__(self, path: Path, second: bool) -> None:
        super().__init__(path, DROID)
        parts = [np.array_split(np.arange(self.length(x)), 2)[second] for x in range(len(self))]
        rows = np.concatenate([start + x for start, x in zip(self.bounds, parts, strict=False)])
        self.columns, self._parts = {key: x[rows] for key, x in self.columns.items()}, parts
        self.bounds = np.cumsum([0, *map(len, parts)])
        self._forget_motion()

    def colour_and_depth(self, episode: int, camera: str, frames: Sequence[int], colour: bool = True) -> tuple:
        return super().colour_and_depth(episode, camera, self._parts[episode][list(frames)].tolist(), colour)


def halves_apart(source: Source) -> dict:
    """How far apart two independent calibrations put the whole episode's fingertips, in the camera's frame."""
    halves = [Half(source.path, second) for second in (False, True)]
    found, views = [calibrate_source(x, CAMERAS, workers=1) for x in halves], {}
    for camera, episode in product(CAMERAS, range(len(source))):
        frames = halves[0].length(episode) - 1, 0  # Where the halves meet.
        both = [x.cameras[camera].group_at(episode, t).estimate for x, t in zip(found, frames, strict=True)]
        if all(x.trusted for x in both):
            motion = source.whole_motion.take(source.rows(episode))
            hands = [x.true_motion(motion).base_from_ee for x in found]
            first, second = ((np.linalg.inv(x.pose) @ hand)[:, :3, 3] for x, hand in zip(both, hands, strict=True))
            alone = [pose_error(both[0].pose, both[1].pose, x)[0] for x in hands[0][:, :3, 3]]
            views[f"{camera} {episode}"] = 1000 * np.median([np.linalg.norm(first - second, axis=1), alone], axis=1)
    medians = np.median(list(views.values()), axis=0)
    return {"median_mm": medians[0], "poses_alone_mm": medians[1], "views": {k: x[0] for k, x in views.items()}}


def ray_miss(source: Source, found: Calibration, label: dict[str, str]) -> float | None:
    """Millimetres between the ray through a labelled pixel and the fingers' ends by the kinematics."""
    camera, episode, frame = label["camera"], int(label["episode"]), int(label["frame"])
    if not (estimate := found.cameras[camera].group_at(episode, frame).estimate).trusted:
        return None
    seen = found.motion_seen(camera, source.whole_motion.take(source.rows(episode)))
    hand = seen.base_from_ee[frame]
    local = (robot_mesh(found.robot).posed(seen.joint_positions[frame]) - hand[:3, 3]) @ hand[:3, :3]
    ends = hand @ [0, 0, local[np.linalg.norm(local, axis=1) < _HAND, 2].max(), 1]
    pixel = estimate.lens.pinhole_pixels(np.array([[float(label["u"]), float(label["v"])]]))[0]
    ray = estimate.pose[:3, :3] @ np.linalg.solve(estimate.lens.intrinsics, [*pixel, 1])
    return 1000 * float(np.linalg.norm(np.cross(ends[:3] - estimate.pose[:3, 3], ray)) / np.linalg.norm(ray))


def draw_sheets(source: Source, found: Calibration, out: Path) -> None:
    for camera, episodes in product(CAMERAS, batched(range(len(source)), 7)):
        rows = [[overlay(source, found, camera, x, t, 320) for t in evenly(source.length(x), 5)] for x in episodes]
        Image.fromarray(np.vstack(list(map(np.hstack, rows)))).save(
            out / f"{source.path.name}-{camera}-{episodes[0]}.png"
        )


def measure(path: Path, sheets: Path, labels: list[dict[str, str]], halves: bool) -> dict:
    start = time.process_time()
    found = calibrate_source(source := Source(path, DROID), workers=1)
    figures = {"cpu_seconds": time.process_time() - start, "mounts": found.mounts, "views": 2 * len(source)}
    draw_sheets(source, found, sheets)
    trusted = {x: [group for group in found.cameras[x].groups if group.estimate.trusted] for x in CAMERAS}
    lenses = {x: {tuple(g.estimate.lens.intrinsics.diagonal()[:2].round(1)) for g in trusted[x]} for x in CAMERAS}
    return figures | {
        "trusted": sum(len(source) - len(found.cameras[x].untrusted()) for x in CAMERAS),
        "poses": sum(map(len, trusted.values())),
        "median_stated_mm": 1000 * np.median([g.estimate.uncertainty[0] for x in CAMERAS for g in trusted[x]]),
        "focal_lengths": {name: sorted(x) for name, x in lenses.items()},
        "ray_misses_mm": [ray_miss(source, found, x) for x in labels if x["dataset"] == path.name],
        "halves": halves_apart(source) if halves else None,
    }


def main(data: tyro.conf.Positional[Path], sheets: tyro.conf.Positional[Path], halves: bool = True) -> None:
    labels = list(csv.DictReader(Path(__file__).with_name("fingertip_labels.csv").read_text().splitlines()))
    sheets.mkdir(parents=True, exist_ok=True)
    publish("colour-video", {x: measure(data / "droid_video" / x, sheets, labels, halves) for x in DATASETS})


if __name__ == "__main__":
    tyro.cli(main)
