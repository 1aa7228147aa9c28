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
from anyview.calibration.robots import known_body
from anyview.calibration.sanity import require_intrinsics
from anyview.calibration.settings import SourceSettings
from anyview.episode import keys
from anyview.errors import AnyviewError
from anyview.importers.source import Source
from anyview.repair.examine import Exam
from anyview.repair.readings import settle_readings

_THOROUGH_EPISODES = 2


@dataclass(eq=False)
class Checked:
    result: dict[str, Any]
    """Ready for JSON."""
    exams: dict[str, Exam] = field(default_factory=dict)
    diagnoses: dict[str, list[list[Diagnosis]]] = field(default_factory=dict)
    """By camera, then episode."""


def check(source: str | Path, settings: SourceSettings | None = None, workers: int | None = None) -> dict[str, Any]:
    """`ok`, the `findings`, and in `unverified` each camera's episodes that show too little to be judged."""
    return examine_source(source, settings, workers).result


def examine_source(source: str | Path, settings: SourceSettings | None = None, workers: int | None = None) -> Checked:
    start, opened = time.perf_counter(), Source(source, settings)
    opened.require_motion()
    settle_readings(opened, workers=workers)
    checked, findings, unverified = Checked({}), [], {}
    everything = list(range(len(opened)))
    for key in opened.reshaped:
        message = f"{key} is stored flat or as 3×4, which training refuses. `anyview calibrate --apply` repairs it."
        camera = next((x for x in opened.mounts if key in (keys.intrinsics(x), keys.extrinsics(x))), None)
        findings.append({"kind": "matrix_shape", "camera": camera, "episodes": everything, "message": message})
    for camera in opened.mounts:
        if keys.intrinsics(camera) not in opened.columns:
            message = "There are no intrinsics. Give them with --calibration; `anyview lens` measures them."
            findings.append({"kind": "no_calibration", "camera": camera, "episodes": everything, "message": message})
            continue
        exam = checked.exams[camera] = _exam(opened, camera, workers)
        diagnoses = checked.diagnoses[camera] = list(each_episode(exam, everything, workers, f"Checking {camera}"))
        if not any(x.verified for own in diagnoses for x in own):
            _look_harder(exam, diagnoses)
        findings += (own := _findings(camera, diagnoses))
        unverified[camera] = [i for i, x in enumerate(diagnoses) if not any(d.verified or d.kind for d in x)]
        if not own and unverified[camera] == everything and opened.has_depth(camera):
            message = "Nothing could be verified: the arm is out of view or barely moves, or several things are wrong."
            findings.append({"kind": "unverified", "camera": camera, "episodes": everything, "message": message})
    seconds = time.perf_counter() - start
    checked.result = {
        "ok": not findings,
        "findings": findings,
        "unverified": unverified,
        "episodes": len(opened),
        "seconds": seconds,
    }
    return checked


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
        fix = " `anyview calibrate --apply` repairs it." * (kind.startswith(("pose", "camera", "quaternion", "euler")))
        findings.append(
            {"kind": kind, "camera": camera, "episodes": list(by_episode), "message": f"{cause}.{example}{fix}"}
        )
    return findings
