"""A calibration as JSON. `calibrate --json` prints the same document, and `--calibration` reads it."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from anyview.cameras.calibration import Calibration, CameraResult, Estimate, Group, JointOffsets, Measured, Segment
from anyview.cameras.failures import Failure
from anyview.cameras.formats.entry import CAMERAS_VERSION
from anyview.cameras.lens import LENS_FIELDS, Lens
from anyview.episode.episode import Mount
from anyview.errors import AnyviewError
from anyview.files import read_json, require_version, write_json
from anyview.robots.joint_map import JointMap
from anyview.robots.model import Robot
from anyview.robots.storage import load_saved_robot, save_robot

Document = dict[str, Any]
_POSE = {"static": "base_from_camera", "wrist": "ee_from_camera"}


def save_calibration(calibration: Calibration, path: Path) -> None:
    """Write a JSON file, and the robot's model beside it at `robot_file(path)`."""
    if calibration.robot is not None:
        save_robot(calibration.robot, robot_file(path))
    write_json(path, as_document(calibration))


def load_calibration(path: Path) -> Calibration:
    """Read what `save_calibration` wrote."""
    document = read_json(path)
    calibration = from_document(document, path)
    return replace(calibration, robot=load_saved_robot(robot_file(path))) if document.get("robot") else calibration


def robot_file(path: Path) -> Path:
    return path.with_suffix(".robot.safetensors")


def as_document(calibration: Calibration) -> Document:
    """Describe everything but the robot's model, in plain JSON types."""
    cameras, robot, joint_map = calibration.cameras, calibration.robot, calibration.joint_map
    entries = [_entry(name, cameras[name].mount, group) for name, group in calibration.groups()]
    return {
        "format_version": CAMERAS_VERSION,
        "robot": None if robot is None else robot.name,
        "joint_map": None if joint_map is None else asdict(joint_map),
        "bases": {} if robot is None else {arm: pose.as_matrix().tolist() for arm, pose in robot.bases.items()},
        "mounts": calibration.mounts,
        "cameras": sorted(entries, key=lambda entry: (entry["name"], entry["spans"][:1])),
        "joint_offsets": offsets_document(calibration.joint_offsets, robot),
        "episode_offsets": [
            {"episodes": episodes, "joint_offsets": offsets_document(x, robot)}
            for episodes, x in calibration.episode_offsets
        ],
        "latency": {name: _term(camera.latency, unit="frames") for name, camera in cameras.items()},
        "depth_scale": {name: _term(camera.depth_scale) for name, camera in cameras.items()},
        "inseparable": [list(pair) for pair in calibration.inseparable],
        "skipped": calibration.skipped,
    }


def from_document(document: Document, path: Path) -> Calibration:
    """Undo `as_document`, but for the robot. `path` is where the document is from."""
    require_version(path, document.get("format_version"), CAMERAS_VERSION)
    try:
        cameras = {
            name: CameraResult(
                mount, [], _measured(document["latency"][name]), _measured(document["depth_scale"][name])
            )
            for name, mount in document["mounts"].items()
        }
        for entry in document["cameras"]:
            cameras[entry["name"]].groups.append(_group(entry))
        return Calibration(
            cameras,
            _offsets(document) if document["joint_offsets"] else None,
            [(first, second) for first, second in document["inseparable"]],
            joint_map=document["joint_map"] and JointMap.from_dict(document["joint_map"]),
            skipped=dict(document["skipped"]),
            episode_offsets=[(x["episodes"], _offsets(x)) for x in document.get("episode_offsets", ())],
        )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise AnyviewError(f"{path} is no calibration that anyview wrote, or it is damaged: {error!r}.") from error


def metres_and_degrees(amounts: tuple[float, float] | None) -> dict[str, float] | None:
    return None if amounts is None else dict(zip(("metres", "degrees"), map(float, amounts), strict=True))


def _entry(name: str, mount: Mount, group: Group) -> Document:
    estimate = group.estimate
    return {
        "name": name,
        "mount": mount,
        "episodes": sorted({int(segment.episode) for segment in group.segments}),
        **dict.fromkeys(_POSE.values()),
        _POSE[mount]: None if estimate.pose is None else estimate.pose.tolist(),
        **(dict.fromkeys(LENS_FIELDS) if estimate.lens is None else estimate.lens.describe()),
        "trusted": estimate.trusted,
        "failure": None if estimate.failure is None else estimate.failure.name.lower(),
        "reason": estimate.reason,
        "kept": estimate.kept,
        "basis": group.basis,
        "residual": _finite(estimate.residual),
        "agreement": _finite(estimate.agreement),
        "uncertainty": metres_and_degrees(estimate.uncertainty),
        "spans": [[int(segment.episode), segment.frames.start, segment.frames.stop] for segment in group.segments],
    }


def _group(entry: Document) -> Group:
    pose, uncertainty, lens = entry[_POSE[entry["mount"]]], entry["uncertainty"], None
    if entry["K"] is not None:
        size = None if entry["height"] is None else (entry["height"], entry["width"])
        distortion = None if entry["distortion"] is None else np.array(entry["distortion"], float)
        lens = Lens(np.array(entry["K"], float).reshape(3, 3), size, distortion, entry["distortion_model"])
    estimate = Estimate(
        None if pose is None else np.array(pose, float).reshape(4, 4),
        None if entry["reason"] is None else Failure[entry.get("failure", "diagnosed").upper()],
        entry["residual"],
        None if uncertainty is None else (uncertainty["metres"], uncertainty["degrees"]),
        entry["agreement"],
        lens=lens,
        kept=entry.get("kept", False),
        cause=entry["reason"],
    )
    segments = [Segment(episode, range(start, stop), estimate) for episode, start, stop in entry["spans"]]
    return Group(estimate, segments, entry["basis"])


def offsets_document(offsets: JointOffsets | None, robot: Robot | None) -> Document:
    """Describe each joint's offset under its name."""
    if offsets is None:
        return {}
    assert robot is not None
    return {
        joint.joint_name: _term(Measured(value, std), unit="radians" if joint.joint == "revolute" else "metres")
        for joint, value, std in zip(robot.joints, offsets.values, offsets.std, strict=True)
    }


def _offsets(part: Document) -> JointOffsets:
    return JointOffsets(*np.array([(x["value"], x["std"]) for x in part["joint_offsets"].values()], float).T)


def _term(term: Measured | None, **unit: str) -> Document | None:
    return None if term is None else {"value": float(term.value), "std": _finite(term.std), **unit}


def _measured(term: Document | None) -> Measured | None:
    return None if term is None else Measured(float(term["value"]), np.nan if term["std"] is None else term["std"])


def _finite(value: float | None) -> float | None:
    """JSON has no NaN."""
    return float(value) if value is not None and np.isfinite(value) else None
