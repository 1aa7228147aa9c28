"""The report of `check`: the arm drawn over the pictures before and after repair, and where the cameras stood."""

from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from anyview.calibration.check.check import Checked
from anyview.calibration.check.examine import Exam
from anyview.calibration.check.faults import Clip
from anyview.calibration.icp.bodies import known_body
from anyview.episode import keys
from anyview.episode.kinematics import completed
from anyview.episode.sampling import evenly
from anyview.geometry.projection import project
from anyview.report.charts import as_data_uri, picture_uri
from anyview.report.overlay import as_ranges, overlay
from anyview.report.page import write_page
from anyview.robots.surfaces import dot

_MOST_OVERLAYS = 12
_UNSEEN = ("stream_stopped", "video_window", "files")  # One frame does not show these.
_REACH = 5.0  # Metres from the base beyond which a camera is left off the map.


def write_check_report(path: Path, checked: Checked) -> None:
    findings = [dict(x) for x in checked.result["findings"]]
    for camera in (name for name in checked.exams if not any(x["camera"] == name for x in findings)):
        verified = [i for i, own in enumerate(checked.diagnoses[camera]) if any(x.verified for x in own)]
        findings += [
            {"kind": None, "camera": camera, "episodes": verified, "message": "It agrees with the arm."}
        ] * bool(verified)
    for finding in islice((x for x in findings if x["kind"] not in _UNSEEN), _MOST_OVERLAYS):
        if (exam := checked.exams.get(finding["camera"] or next(iter(checked.exams), ""))) is not None:
            finding["overlay"] = _overlay(checked, exam, finding)
    found = [_found_camera(checked, name) for name in checked.solution.found.cameras if name not in checked.exams]
    fields = checked.result | {"findings": findings, "found": found}
    write_page(path, "check", **fields, map=_map(checked) if checked.exams else None)


def _found_camera(checked: Checked, camera: str) -> dict[str, Any]:
    """For a camera with no stored pose, the model drawn under some of the poses that were found."""
    groups, poses = checked.solution.found.cameras[camera].groups, []
    for group in (groups[i] for i in evenly(len(groups), _MOST_OVERLAYS // 2)):
        segment = group.segments[len(group.segments) // 2]
        picture = overlay(
            checked.solution.source,
            checked.solution.found,
            camera,
            segment.episode,
            segment.frames[len(segment.frames) // 2],
        )
        episodes = as_ranges(x.episode for x in group.segments)
        poses.append({"episodes": episodes, "reason": group.estimate.reason, "overlay": picture_uri(picture)})
    return {"name": camera, "poses": poses}


def _overlay(checked: Checked, exam: Exam, finding: dict[str, Any]) -> str:
    episode, solution = finding["episodes"][0], checked.solution
    cases = list(exam.examine(episode, thorough=True))
    clip, stored, diagnosis = next((x for x in cases if x[2].kind == finding["kind"]), cases[-1])
    if diagnosis.clip is None or diagnosis.clip.rgb.size == 0:
        diagnosis = cases[-1][2]
    if solution.is_trusted((exam.camera, episode)):  # The exam is of the mended source.
        seen = solution.found.motion_seen(exam.camera, clip.motion)
        pose = solution.found.base_from_camera(exam.camera, episode, completed(clip.motion, exam.source.robot))
        diagnosis = replace(diagnosis, clip=replace(clip, motion=seen), pose=pose[clip.frames[0]])
        clip = replace(exam, source=checked.source).clip(episode) if clip.frames[0] == 0 else clip
    figure = Figure((8.4, 4.3 * clip.rgb.shape[1] / clip.rgb.shape[2] + 0.4), layout="constrained")
    before, after = figure.subplots(1, 2)
    _draw(before, "As stored", exam, clip, stored, "#ff2d55")
    mended = diagnosis.clip if diagnosis.clip is not None and diagnosis.clip.rgb.size else clip
    _draw(after, "No repair found" if diagnosis.pose is None else "Repaired", exam, mended, diagnosis.pose, "#00d26a")
    after.set_visible(finding["kind"] is not None)
    return as_data_uri(figure, "jpeg")


def _draw(axes: Axes, title: str, exam: Exam, clip: Clip, pose: np.ndarray | None, colour: str) -> None:
    """The first frame, with the depth's edges in blue, and the arm's near side as dots."""
    axes.imshow(clip.rgb[0])
    depth = clip.depth[0]
    if depth.shape == clip.rgb.shape[1:3] and depth.any():
        steps = np.hypot(*np.gradient(np.where(depth > 0, depth, np.nan))) > 0.03 * depth
        axes.imshow(steps[..., None] * np.array([0.0, 0.5, 1.0, 0.7]))
    axes.set(xticks=[], yticks=[], title=title, autoscale_on=False)
    if pose is None:
        return
    motion = completed(clip.motion.take(clip.frames[:1]), exam.source.robot)
    points = motion.gripper()
    if np.abs(points).max() < _REACH and (body := exam.hand or known_body(motion, exam.source.robot)) is not None:
        surface = body.thinned(0.025).posed(body.place(motion))[0]
        points = surface.points[dot(surface.points - pose[:3, 3], surface.normals) < 0]
    pixels, depths = project(points, clip.intrinsics, pose)
    axes.plot(*pixels[depths > 0.02].T, ".", markersize=2, color=colour)


def _map(checked: Checked) -> str:
    figure = Figure((8.4, 4), layout="constrained")
    source = checked.source
    hand = source.whole_motion.gripper()[:: 1 + source.bounds[-1] // 2000]
    found = [x.pose for episodes in checked.diagnoses.values() for own in episodes for x in own if x.pose is not None]
    columns = [source.columns.get(keys.extrinsics(camera)) for camera in checked.exams]
    stored = [pose for poses in columns if poses is not None for pose in poses[source.bounds[:-1]]]
    for axes, up, title in zip(figure.subplots(1, 2), (1, 2), ("From above", "From the side"), strict=True):
        named = up == 1
        axes.plot(
            *hand[np.abs(hand).max(1) < _REACH][:, [0, up]].T,
            ".",
            color="#bbb",
            markersize=2,
            label=(named and "gripper") or None,
        )
        axes.plot(0, 0, "ks", label=(named and "base") or None)
        for label, poses, colour in [("stored", stored, "#d7263d"), ("borne out by the arm", found, "#14753d")]:
            near = np.array([x for x in poses if np.abs(x[:3, 3]).max() < _REACH]).reshape(-1, 4, 4)
            lines = near[:, None, :3, 3] + np.array([0, 0.15, np.nan])[:, None] * near[:, None, :3, 2]
            axes.plot(
                *lines.reshape(-1, 3)[:, [0, up]].T,
                "-o",
                markevery=3,
                markersize=3,
                color=colour,
                label=(named and label) or None,
            )
        axes.set(title=title, xlabel="x in metres", ylabel="xyz"[up], aspect="equal", adjustable="datalim")
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return as_data_uri(figure, "svg")
