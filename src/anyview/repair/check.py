"""Test a source's geometry against the robot's own motion, and name the likely cause of what is wrong."""

import re
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from anyview.calibration.bodies import rough_gripper
from anyview.calibration.diagnosis import Diagnosis
from anyview.calibration.methods.arm_depth import learned_body
from anyview.calibration.methods.depth_frames import DepthFrames
from anyview.calibration.methods.episodes import each_episode
from anyview.calibration.methods.wrist_depth import WristDepth
from anyview.calibration.result import Calibration
from anyview.calibration.robots import known_body
from anyview.calibration.sanity import require_intrinsics
from anyview.calibration.settings import SourceSettings
from anyview.calibration.storage import as_document
from anyview.episode import keys
from anyview.errors import AnyviewError
from anyview.importers.source import Source
from anyview.repair.calibrate import calibrate_source, require_sound
from anyview.repair.examine import Exam
from anyview.repair.readings import settle_joints, settle_readings

_THOROUGH_EPISODES = 2
_NOTHING_VERIFIED = "Nothing could be verified: the arm is out of view or barely moves, or several things are wrong."
_REPAIRABLE = ("pose", "camera", "quaternion", "euler", "joint_zeros")


@dataclass(eq=False)
class Checked:
    result: dict[str, Any]
    """Ready for JSON."""
    source: Source
    found: Calibration
    """For the cameras without depth."""
    exams: dict[str, Exam] = field(default_factory=dict)
    diagnoses: dict[str, list[list[Diagnosis]]] = field(default_factory=dict)
    """By camera, then episode."""


def check(
    source: str | Path, settings: SourceSettings | None = None, workers: int | None = None, marker: float | None = None
) -> dict[str, Any]:
    """Test every camera. Returns `ok`, the `findings`, and in `unverified` the episodes that show too little to judge.

    Cameras without depth are calibrated afresh, from the arm or from a `marker` of this side, and `calibration` has
    that result. One with nothing stored is at fault only if it cannot be found.
    """
    return examine_source(source, settings, workers, marker).result


def examine_source(
    source: str | Path, settings: SourceSettings | None = None, workers: int | None = None, marker: float | None = None
) -> Checked:
    """Do what `check` does, and keep what a report needs."""
    start, opened = time.perf_counter(), Source(source, settings)
    opened.require_motion()
    settle_joints(opened)
    found = _calibrated_without_depth(opened, workers, marker)
    settle_readings(opened, found, workers)
    checked, findings, unverified = Checked({}, opened, found), [], {}
    everything = list(range(len(opened)))

    def everywhere(kind: str, camera: str | None, message: str) -> dict[str, Any]:
        return {"kind": kind, "camera": camera, "episodes": everything, "message": message}

    for key in opened.reshaped:
        message = f"{key} is stored flat or as 3×4, which training refuses. `anyview calibrate --apply` repairs it."
        camera = next((x for x in opened.mounts if key in (keys.intrinsics(x), keys.extrinsics(x))), None)
        findings.append(everywhere("matrix_shape", camera, message))
    for camera in opened.mounts:
        if (result := found.cameras.get(camera)) is not None and keys.extrinsics(camera) not in opened.columns:
            unverified[camera] = result.untrusted()
            if result.mount == "static" and not any(x.estimate.trusted for x in result.groups):
                reason = max(result.groups, key=lambda x: len(x.pieces)).estimate.reason
                findings.append(everywhere("no_calibration", camera, f"No pose is stored or found. {reason}"))
        elif _rides_unused(opened, camera, found):
            unverified[camera] = everything
        elif keys.intrinsics(camera) not in opened.columns:
            message = "There are no intrinsics. Give them with --calibration; `anyview lens` measures them."
            findings.append(everywhere("no_calibration", camera, message))
        else:
            exam = Exam(opened, camera, found=found) if result else _exam(opened, camera, workers)
            checked.exams[camera] = exam
            diagnoses = list(each_episode(exam, everything, workers, f"Checking {camera}"))
            if not any(x.verified for own in diagnoses for x in own):
                _look_harder(exam, diagnoses)
            checked.diagnoses[camera] = diagnoses
            findings += (own := _findings(camera, diagnoses))
            unverified[camera] = [i for i, x in enumerate(diagnoses) if not any(d.verified or d.kind for d in x)]
            if not own and unverified[camera] == everything and opened.has_depth(camera):
                findings.append(everywhere("unverified", camera, _NOTHING_VERIFIED))
    checked.result = {
        "ok": not findings,
        "findings": findings,
        "unverified": unverified,
        "calibration": as_document(found) if found.cameras else None,
        "episodes": len(opened),
        "seconds": time.perf_counter() - start,
    }
    return checked


def _calibrated_without_depth(source: Source, workers: int | None, marker: float | None) -> Calibration:
    """Calibrate the cameras that have no depth, or with a `marker` all. Impossible numbers are left to be diagnosed."""
    cameras = [x for x in source.mounts if marker is not None or not source.has_depth(x)]
    sound = [x for x in cameras if _is_sound(source, x)]
    return calibrate_source(source, sound, workers, marker) if sound else Calibration()


def _is_sound(source: Source, camera: str) -> bool:
    try:
        require_sound(source, [camera])
    except AnyviewError:
        return False
    return True


def _rides_unused(source: Source, camera: str, found: Calibration) -> bool:
    """Whether it is a wrist camera with colour alone, beside cameras that were found. Training needs no pose for it."""
    bare = not source.has_depth(camera) and keys.intrinsics(camera) not in source.columns
    return bare and source.mounts[camera] == "wrist" and bool(found.cameras)


def _exam(source: Source, camera: str, workers: int | None) -> Exam:
    """What the episodes have in common is learned first, unless the data are too wrong for that."""
    known = known_body(source.whole_motion.take([0]), source.robot)
    exam = Exam(source, camera, rough_gripper() if known is None and source.has_depth(camera) else None)
    if not source.has_depth(camera):
        return exam
    try:
        first = source.pictures(0, camera, [0])
        require_intrinsics(camera, source.columns[keys.intrinsics(camera)], first.rgb.shape[1:3])
        DepthFrames(source, camera).require_usable()
    except AnyviewError:
        return exam
    if source.mounts[camera] == "wrist":
        groups = WristDepth().solve(source, [camera], None, workers).cameras[camera].groups
        return replace(exam, mount=groups[0].estimate.pose if len(groups) == 1 and groups[0].estimate.trusted else None)
    return replace(exam, hand=learned_body(DepthFrames(source, camera)) or exam.hand)


def _look_harder(exam: Exam, diagnoses: list[list[Diagnosis]]) -> None:
    """Where no episode is right, the pose and a stream may both be wrong. That is slow to find, so few are tried."""
    unclear = [
        i for i, own in enumerate(diagnoses) if all(x.kind in (None, "unexplained", "no_calibration") for x in own)
    ]
    for episode in unclear[:_THOROUGH_EPISODES]:
        diagnoses[episode] = exam(episode, thorough=True)


def _findings(camera: str, diagnoses: list[list[Diagnosis]]) -> list[dict[str, Any]]:
    """One for each cause. Causes that differ only in their figures are one."""
    causes: dict[tuple[str, str], dict[int, str]] = {}
    for episode, own in enumerate(diagnoses):
        for diagnosis in own:
            if diagnosis.kind is not None:
                wording = re.sub(r"-?[\d.]+", "", diagnosis.cause)
                causes.setdefault((diagnosis.kind, wording), {}).setdefault(episode, diagnosis.cause)
    findings = []
    for (kind, _), by_episode in causes.items():
        episode, cause = next(iter(by_episode.items()))
        example = f" (The figures are episode {episode}'s.)" * (len(set(by_episode.values())) > 1)
        fix = " `anyview calibrate --apply` repairs it." if kind.startswith(_REPAIRABLE) else ""
        findings.append(
            {"kind": kind, "camera": camera, "episodes": list(by_episode), "message": f"{cause}.{example}{fix}"}
        )
    return findings
