"""Calibration in YAML, JSON and XML: ROS, OpenCV, Kalibr, RealSense, easy_handeye, DROID and anyview's own output."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from anyview.cameras.formats.entry import CAMERAS_VERSION, FileEntry
from anyview.cameras.formats.frames import frame_entry
from anyview.cameras.formats.matrices import keyed_poses
from anyview.cameras.formats.numbers import as_lens, number, numbers, pinhole, quaternion_pose
from anyview.cameras.lens import Lens
from anyview.errors import AnyviewError
from anyview.geometry.placement import rigid

Fields = dict[str, Any]
_MOST_SECTIONS, _DEEPEST = 10_000, 4
_WRIST_OFFSET = 0.2  # Metres.
_MATRIX = ("camera_matrix", "cameramatrix", "k", "intrinsic_matrix", "mtx")
_DISTORTION = ("distortion_coefficients", "dist_coeffs", "distcoeffs", "distortion", "coeffs", "dist", "d")
_SIDES = {"left": "1|l|left", "right": "2|r|right"}


def read_document(document: Any) -> list[FileEntry]:
    """Keys are matched whatever their case. A camera that is nested in sections is named after them."""
    sections = list(islice(_sections(document, ()), _MOST_SECTIONS + 1))
    if len(sections) > _MOST_SECTIONS:
        raise AnyviewError(f"It has over {_MOST_SECTIONS} sections.")
    entries, taken, by_path = list[FileEntry](), set[tuple[str, ...]](), dict(sections)
    for path, fields in sections:
        if not any(path[:i] in taken for i in range(len(path))):
            found = _entries("/".join(path) or "camera", fields, by_path.get(path[:-1], {}))
            taken |= {path} if found else set()
            entries += (_with_depth_unit(x, [by_path[path[:i]] for i in range(len(path) + 1)]) for x in found)
    return entries or keyed_poses(sections if not isinstance(by_path.get((), {}).get("cameras"), list) else [])


def _with_depth_unit(entry: FileEntry, sections: list[Fields]) -> FileEntry:
    """A RealSense's `depth_scale` is beside its lens, or in a section around it. In our own JSON, it is a section."""
    stated = next((x["depth_scale"] for x in reversed(sections) if isinstance(x.get("depth_scale"), str)), "null")
    if stated == "null" or entry.lens is None:
        return entry
    unit = number(stated, "depth_scale")
    unit = float(f"{1 / unit if unit > 1 else unit:.6g}")  # Open3D gives the units in a metre. The SDK's is a float32.
    return replace(entry, depth_unit=unit, notes=[*entry.notes, f"One unit of depth is {unit:g} m."])


def _sections(node: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Fields]]:
    if isinstance(node, dict) and len(path) < _DEEPEST:
        yield path, {key.strip().lower(): value for key, value in node.items()}
        for key, value in node.items():
            yield from _sections(value, (*path, key.strip()))


def _entries(name: str, fields: Fields, parent: Fields) -> list[FileEntry]:
    if isinstance(fields.get("cameras"), list):
        if number(fields.get("format_version", 1), "format_version") > CAMERAS_VERSION:
            raise AnyviewError(f"Its format version is past {CAMERAS_VERSION}. Upgrade anyview.")
        return list(_own_cameras(fields))
    if "tracking_base_frame" in fields.get("parameters", fields):
        return [_easy_handeye(name, fields)]
    if "wrist_cam_extrinsics" in fields:
        return [_droid_episode(x, fields) for x in ("wrist", "ext1", "ext2") if f"{x}_cam_extrinsics" in fields]
    if "pose" in fields and "timestamp" in fields:
        return [_droid_rig(name, fields)]
    if "camera_model" in fields and "intrinsics" in fields:
        return [_kalibr(name, fields)]
    if "fx" in fields:
        return [_realsense(name, fields, parent)]
    if any(key in fields for key in _MATRIX):
        return [_camera_info(name, fields)]
    sides = {side: _one_side(fields, marks) for side, marks in _SIDES.items()}
    if all(own.keys() & _MATRIX for own in sides.values()):
        return [_camera_info(f"{name}/{side}".removeprefix("camera/"), fields | own) for side, own in sides.items()]
    return []


def _one_side(fields: Fields, marks: str) -> Fields:
    """One lens of a stereo pair under a single camera's keys. OpenCV's sample has M1, D1, M2 and D2."""
    own = {}
    for key, value in fields.items():
        if match := re.fullmatch(f"(?:{marks})_(.+)|(.+?)_?(?:{marks})", key):
            own[{"m": "k"}.get(match[1] or match[2], match[1] or match[2])] = value
    scalar = isinstance(own.get("k"), str) and len(own["k"].split()) == 1  # k1 and k2 are a lens's coefficients.
    return {} if scalar else own


def _camera_info(name: str, fields: Fields) -> FileEntry:
    """ROS's file and message, and what OpenCV's samples write."""
    distortion = _first(fields, _DISTORTION)
    distortion = None if distortion is None else numbers(distortion, "the distortion")
    model = "equidistant" if fields.get("fisheye_model") in ("1", "true") else fields.get("distortion_model")
    notes = []
    if not model and distortion is not None:
        model = "plumb_bob" if len(distortion) <= 5 else "rational_polynomial"
        if len(distortion) == 4 and distortion.any() and "fisheye_model" not in fields:
            raise AnyviewError(
                "It is ambiguous: four distortion coefficients may be a fisheye's. "
                "Add distortion_model, as plumb_bob or equidistant."
            )
    if any(number(fields.get(f"binning_{axis}", 0), "the binning") > 1 for axis in "xy") or _has_region(fields):
        raise AnyviewError("Its images are binned or cut to a region, but its matrix is the whole sensor's.")
    projection = _first(fields, ("projection_matrix", "p"))
    rectified = None if projection is None else numbers(projection, "P", 12).reshape(3, 4)[:, :3]
    matrix = numbers(_first(fields, _MATRIX), "the camera matrix", 9).reshape(3, 3)
    if "intrinsic_matrix" in fields and not matrix[:2, 2].any():  # Open3D lists it column by column.
        matrix = matrix.T
    if rectified is not None and not np.allclose(rectified, matrix):
        notes.append("K is for the raw images. For rectified ones, pass --rectified, which takes P.")
    return FileEntry(name, as_lens(name, matrix, _size(fields), distortion, model), rectified=rectified, notes=notes)


def _kalibr(name: str, fields: Fields) -> FileEntry:
    if fields["camera_model"] != "pinhole":
        raise AnyviewError(f"Camera {name!r} has Kalibr's model {fields['camera_model']}; anyview reads pinhole.")
    width, height = numbers(fields["resolution"], "the resolution", 2)
    distortion, model = numbers(fields.get("distortion_coeffs", []), "the distortion"), fields.get("distortion_model")
    matrix = pinhole(*numbers(fields["intrinsics"], "the intrinsics", 4))
    return FileEntry(name, as_lens(name, matrix, (height, width), distortion, model))


def _realsense(name: str, fields: Fields, parent: Fields) -> FileEntry:
    centre = ("ppx", "ppy") if "ppx" in fields else ("cx", "cy")
    matrix = pinhole(*(number(fields[key], key) for key in ("fx", "fy", *centre)))
    distortion = _first(fields, _DISTORTION)
    distortion = None if distortion is None else numbers(distortion, "the distortion")
    model = _first(fields, ("model", "distortion_model"))
    model = model and str(model).lower().replace(" ", "_").removeprefix("distortion.")
    between = _first(parent, ("depth_to_color", "depth_to_color_extrinsics")) if "depth" in name.lower() else None
    if between is not None:  # librealsense lists a rotation column by column.
        turn, shift = numbers(between["rotation"], "the rotation", 9), numbers(between["translation"], "the shift", 3)
        between = rigid(turn.reshape(3, 3).T, shift)
    return FileEntry(name, as_lens(name, matrix, _size(fields), distortion, model), colour_from_depth=between)


def _easy_handeye(name: str, fields: Fields) -> FileEntry:
    settings = fields.get("parameters", fields)
    kind = str(settings["calibration_type"] if "calibration_type" in settings else settings["eye_on_hand"]).lower()
    mounts = {"eye_in_hand": True, "true": True, "yes": True, "eye_on_base": False, "false": False, "no": False}
    if kind not in mounts:
        raise AnyviewError(f"Its kind of calibration is {kind!r}, not eye_in_hand or eye_on_base.")
    if "transform" in fields:
        shift, turn = fields["transform"]["translation"], [fields["transform"]["rotation"][x] for x in "xyzw"]
    else:
        shift, turn = fields["transformation"], [fields["transformation"][f"q{x}"] for x in "xyzw"]
    parent = settings["robot_effector_frame" if mounts[kind] else "robot_base_frame"]
    pose = quaternion_pose([shift[x] for x in "xyz"], turn)
    return frame_entry(name, pose, parent, settings["tracking_base_frame"], "wrist" if mounts[kind] else "static")


def _droid_rig(name: str, fields: Fields) -> FileEntry:
    pose = droid_pose(fields["pose"])
    offset = float(np.linalg.norm(pose[:3, 3]))
    near = offset < _WRIST_OFFSET
    note = f"DROID does not mark wrist cameras. This is taken for {'one' if near else 'a fixed one'}, since its offset"
    notes = [f"{note} of {offset:.2f} m is {'under' if near else 'over'} {_WRIST_OFFSET} m."]
    return FileEntry(name, None, pose, "optical", mount="wrist" if near else "static", notes=notes)


def _droid_episode(name: str, fields: Fields) -> FileEntry:
    notes = ["This is the left lens."] + ["The camera moves; this is its pose at the first step."] * (name == "wrist")
    return FileEntry(name, None, droid_pose(fields[f"{name}_cam_extrinsics"]), "optical", mount="static", notes=notes)


def droid_pose(values: Any) -> np.ndarray:
    pose = numbers(values, "a pose", 6)
    return rigid(Rotation.from_euler("xyz", pose[3:]).as_matrix(), pose[:3])


def _own_cameras(document: Fields) -> Iterator[FileEntry]:
    """One entry for each camera of our own JSON. Of a camera that was moved, it is the last place that is trusted."""
    by_name = defaultdict(list)
    for camera in document["cameras"]:
        by_name[camera["name"]].append(camera)
    for name, places in by_name.items():
        if not (trusted := [x for x in places if x.get("trusted") != "false"]):
            continue
        entry, episode = _own(latest := max(trusted, key=_last_frame), document), _last_frame(latest)[0]
        note = f"Camera {name!r} has {len(places)} poses. This is the latest that is trusted, from episode {episode:g}."
        yield replace(entry, notes=[note]) if len(places) > 1 else entry


def _last_frame(camera: Fields) -> tuple[float, float]:
    spans = (numbers(span, "a span", 3) for span in camera.get("spans", ()))
    return max(((episode, stop) for episode, _, stop in spans), default=(0, 0))


def _own(camera: Fields, document: Fields) -> FileEntry:
    """Read one camera of the JSON that `camera`, `lens` and `calibrate` print."""
    fields = {key.lower(): value for key, value in camera.items() if value != "null"}
    lens: Lens | None = _camera_info(fields["name"], fields).lens if "k" in fields else None
    pose = _first(fields, ("ee_from_camera", "base_from_camera"))
    pose = None if pose is None else numbers(pose, "a pose", 16).reshape(4, 4)
    offsets = {name: _term(x, f"{name}'s offset") for name, x in document.get("joint_offsets", {}).items()}
    scale = document.get("depth_scale", {}).get(fields["name"], "null")
    unit = None if "depth_unit" not in fields else number(fields["depth_unit"], "depth_unit")
    return FileEntry(
        fields["name"],
        lens,
        pose,
        "optical",
        mount="wrist" if "ee_from_camera" in fields else "static",
        joint_offsets={name: x for name, x in offsets.items() if x[0]},
        depth_scale=1.0 if scale == "null" else _term(scale, "the depth scale")[0],
        depth_unit=unit,
    )


def _term(fields: Fields, what: str) -> tuple[float, float]:
    """A fitted value and its standard error."""
    return number(fields["value"], what), np.nan if fields["std"] == "null" else number(fields["std"], what)


def _has_region(fields: Fields) -> bool:
    return any(number(fields.get("roi", {}).get(f"{axis}_offset", 0), "the region") for axis in "xy")


def _size(fields: Fields) -> tuple[float, float] | None:
    height, width = (_first(fields, (f"image_{side}", side)) for side in ("height", "width"))
    return None if height is None or width is None else (number(height, "the height"), number(width, "the width"))


def _first(fields: Fields, names: tuple[str, ...]) -> Any:
    return next((fields[name] for name in names if name in fields), None)
