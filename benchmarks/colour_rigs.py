"""Calibration from colour alone on simulated webcam rigs, against their truth.

    python benchmarks/colour_rigs.py OUT

Rigs 0 to 49 are the test. Settings were chosen on rigs from 100 up, which `--rigs` takes without publishing.
"""

import json
import time
from pathlib import Path

import numpy as np
import tyro
from timing import publish
from webcam_rigs import CAMERA, Truth, record_rig

from anyview.calibration.calibrate import calibrate_source
from anyview.cameras.calibration import Calibration
from anyview.cameras.settings import SourceSettings
from anyview.evaluation.intervals import wilson_interval
from anyview.files import write_json
from anyview.importers.source import Source

TEST_RIGS = tuple(range(50))


def fingertip_error(source: Source, found: Calibration, truth: Truth, fingertips: np.ndarray) -> float:
    """Median millimetres between `fingertips` and the estimated ones, each in its camera's frame, in trusted frames.

    The base frame would not do, since the first joint's zero turns it by an angle that no fixed camera can see.
    """
    errors = []
    for episode in range(len(source)):
        rows = source.rows(episode)
        recorded, times = source.whole_motion.take(rows), np.arange(source.length(episode))
        hands = found.motion_seen(CAMERA, recorded).base_from_ee
        estimated = (np.linalg.inv(found.base_from_camera(CAMERA, episode, recorded)) @ hands)[:, :3, 3]
        true = fingertips[rows][(times - int(truth.latency)).clip(min=0)]
        true = (true - truth.base_from_camera[:3, 3]) @ truth.base_from_camera[:3, :3]
        errors.append(np.linalg.norm(estimated - true, axis=1))
    return 1000 * float(np.nanmedian(np.concatenate(errors)))


def trial(folder: Path, truth: Truth, robot: str | None) -> dict:
    """Calibrate a rig. The cluttered world draws the arm up to 3 mm from the model that is fitted."""
    start = time.process_time()
    source = Source(folder, SourceSettings(robot=robot and Path(robot)), as_recorded=True)
    found = calibrate_source(source, workers=1)
    camera = found.cameras[CAMERA]
    row = {"cpu_seconds": time.process_time() - start, "poses": len(camera.groups), "trusted": not camera.untrusted()}
    largest = max(camera.groups, key=lambda x: (x.estimate.trusted, len(x.segments))).estimate
    row |= {"reason": next((x.estimate.reason for x in camera.groups if x.estimate.reason), None)}
    if not largest.trusted:
        return row
    true_joints = source.whole_motion.joint_positions + truth.joint_offsets
    if source.joint_map is not None:  # The readings' scales are fitted too. These rigs have no backlash.
        true_joints = truth.joint_positions
        row |= {"unit": source.joint_map.unit}
    zeros = (source.whole_motion.joint_positions + found.joint_offsets.values - true_joints).mean(0)
    perfect = source.robot.base_from_ee(true_joints)[:, :3, 3]
    return row | {
        "error_mm": fingertip_error(source, found, truth, truth.fingertips),
        "without_backlash_mm": fingertip_error(source, found, truth, perfect),
        "stated_mm": 1000 * largest.uncertainty[0],
        "agreement": largest.agreement,
        "focal_error_percent": 100 * abs(largest.lens.intrinsics[0, 0] / truth.K[0, 0] - 1),
        "k1_error": abs(largest.lens.distortion[0] - truth.distortion[0]),
        "latency_error_frames": abs(camera.latency.value - float(truth.latency)),
        "zero_error_degrees": float(np.degrees(np.abs(zeros[np.isfinite(found.joint_offsets.std)]).mean())),
    }


def summarise(rows: list[dict]) -> dict:
    """A rig is trusted if all its frames are. The errors are of every rig that has any trusted pose."""
    trusted, measured = sum(row["trusted"] for row in rows), [row for row in rows if "error_mm" in row]
    errors, stated = (np.array([row[name] for row in measured]) for name in ("error_mm", "stated_mm"))
    medians = [name for name in measured[0] if name not in ("trusted", "reason", "unit")]
    return {
        "rigs": len(rows),
        "trusted": trusted,
        "interval": wilson_interval(trusted, len(rows)),
        "over_2_cm": int((errors > 20).sum()),
        "within_twice_stated": float((errors <= 2 * stated).mean()),
        "worst_mm": float(errors.max()),
        "median": {name: float(np.median([row[name] for row in measured])) for name in medians},
    }


def main(
    out: tyro.conf.Positional[Path], rigs: tuple[int, ...] = TEST_RIGS, task: str | None = None, tag: str = "result"
) -> None:
    """Record and calibrate each rig that `out` has no result for under this `tag`. `task` names another simulator's."""
    rows = []
    for rig in rigs:
        if not (path := out / f"{rig}-{tag}.json").exists():
            write_json(path, trial(*record_rig(out, rig, task), task))
        rows.append(json.loads(path.read_text()))
        print(rig, {name: round(x, 2) if isinstance(x, float) else x for name, x in rows[-1].items()}, flush=True)
    figures = summarise(rows)
    if max(rigs) > max(TEST_RIGS):
        print(figures)
    else:
        publish("colour-rigs" if task is None else f"colour-{task.split(':')[0]}", figures | {"each": rows})


if __name__ == "__main__":
    tyro.cli(main)
