"""The page that shows a calibration: the robot's model drawn over the video, and what was found."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from textwrap import shorten
from typing import Any

import cv2
import numpy as np

from anyview.cameras.calibration import Calibration, Group
from anyview.cameras.lens import Lens, rescaled
from anyview.episode.sampling import evenly
from anyview.importers.source import Source
from anyview.report.charts import picture_uri
from anyview.report.drawing import GREEN, RED, draw_robot
from anyview.report.page import write_page

# With these, a camera adds at most about a megabyte to the page, however many episodes there are.
_MOST_GROUPS, _MOST_PICTURES = 16, 32
_PICTURES_A_GROUP = 2, 6
_WIDTH = 640


def write_overlay_page(path: Path, source: Source, calibration: Calibration) -> None:
    """Write one HTML file that needs no other. Of very many camera poses, it shows a sample that includes failures."""
    cameras = [_describe_camera(source, calibration, name) for name in calibration.cameras]
    write_page(
        path,
        "overlay",
        episodes=len(source),
        robot=None if calibration.robot is None else calibration.robot.name,
        unit=None if calibration.joint_map is None else calibration.joint_map.unit,
        zeros=_describe_zeros(calibration),
        inseparable=list(dict.fromkeys(calibration.inseparable))[:_MOST_GROUPS],
        cameras=cameras,
        skipped=calibration.skipped,
    )


def overlay(
    source: Source, calibration: Calibration, camera: str, episode: int, frame: int, width: int = _WIDTH
) -> np.ndarray:
    """Return a frame, `width` pixels wide, with the model on it: green under a trusted pose, and else red.

    The lens, the joint zeros and the latency are applied. Where there is no pose or no model, the picture is bare.
    """
    stored = source.pictures(episode, camera, [frame]).rgb[0]
    size = round(stored.shape[0] * width / stored.shape[1]), width
    method = cv2.INTER_AREA if width < stored.shape[1] else cv2.INTER_CUBIC
    picture = cv2.resize(stored, size[::-1], interpolation=method)
    result, robot, motion = calibration.cameras[camera], calibration.robot, source.whole_motion
    group = result.group_at(episode, frame)
    if group is None or robot is None or motion.joint_positions is None or not any(x.shapes for x in robot.links):
        return picture
    pose, lens = group.estimate.pose, group.estimate.lens
    if pose is None or lens is None:
        return picture

    seen = calibration.motion_seen(camera, motion.take(source.rows(episode))).take([frame])
    assert seen.joint_positions is not None and seen.base_from_ee is not None
    joints, pose = seen.joint_positions[0], seen.base_from_ee[0] @ pose if result.mount == "wrist" else pose
    undistorted = camera in source.given and source.given[camera].lens is not None
    intrinsics = rescaled(lens.intrinsics, stored.shape[:2], size)
    shown = Lens(intrinsics, size) if undistorted else Lens(intrinsics, size, lens.distortion, lens.model)
    return draw_robot(picture, robot, joints, pose, shown, GREEN if group.estimate.trusted else RED)


def _describe_zeros(calibration: Calibration) -> list[dict[str, Any]]:
    """The joints whose zero was fitted."""
    offsets, robot = calibration.joint_offsets, calibration.robot
    if offsets is None or robot is None:
        return []
    rows = []
    for joint, value, std, off in zip(robot.joints, offsets.values, offsets.std, offsets.clearly_off, strict=True):
        scale, unit = (np.degrees(1), "°") if joint.joint == "revolute" else (1000, " mm")
        if np.isfinite(std):
            text = f"{scale * value:+.1f}{unit} ± {scale * std:.1f}{unit}"
            rows.append({"joint": joint.joint_name, "offset": text, "off": bool(off)})
    return rows


def _describe_camera(source: Source, calibration: Calibration, name: str) -> dict[str, Any]:
    result = calibration.cameras[name]
    shown = _sample(result.groups)
    count = int(np.clip(_MOST_PICTURES // max(len(shown), 1) // 2 * 2, *_PICTURES_A_GROUP))
    groups = []
    for group in shown:
        pictures = [
            {"episode": episode, "frame": frame, "uri": picture_uri(overlay(source, calibration, name, episode, frame))}
            for episode, frame in _frames_to_show(group, count if group.estimate.pose is not None else 2)
        ]
        episodes = as_ranges(segment.episode for segment in group.segments)
        groups.append({"estimate": group.estimate, "episodes": episodes, "pictures": pictures})
    latency = result.latency
    return {
        "name": name,
        "mount": result.mount,
        "latency": latency,
        "milliseconds": None if latency is None or source.fps is None else 1000 * latency.value / source.fps,
        "depth_scale": result.depth_scale,
        "trusted": len(source) - len(result.untrusted()) if result.groups else 0,
        "untrusted": as_ranges(result.untrusted()),
        "poses": sum(group.estimate.trusted for group in result.groups),
        "groups": groups,
        "not_shown": len(result.groups) - len(shown),
    }


def _sample(groups: Sequence[Group]) -> list[Group]:
    """Up to `_MOST_GROUPS` in the recording's order. The untrusted get half of the places, if they can fill them."""
    ordered = sorted(groups, key=lambda group: (group.segments[0].episode, group.segments[0].frames.start))
    good, bad = ([x for x in ordered if x.estimate.trusted is wanted] for wanted in (True, False))
    chosen = {bad[i] for i in evenly(len(bad), max(_MOST_GROUPS // 2, _MOST_GROUPS - len(good)))}
    chosen |= set(sorted(good, key=lambda group: -len(group.segments))[: _MOST_GROUPS - len(chosen)])
    return [group for group in ordered if group in chosen]


def _frames_to_show(group: Group, count: int) -> list[tuple[int, int]]:
    """Episodes and frames from all over a group, and from early and late in an episode, so that the arm differs."""
    segments = [group.segments[i] for i in np.linspace(0, len(group.segments) - 1, count).round().astype(int)]
    return list(
        dict.fromkeys((x.episode, x.frames[len(x.frames) * (2 * i + 1) // (2 * count)]) for i, x in enumerate(segments))
    )


def as_ranges(numbers: Iterable[int]) -> str:
    """Write numbers as "0–3, 7", cut short if there are many runs."""
    runs = [[x for _, x in run] for _, run in groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0])]
    return shorten(", ".join(f"{x[0]}–{x[-1]}" if len(x) > 1 else str(x[0]) for x in runs), 120, placeholder=" …")
