"""A diagnosis as findings: one for each cause, with advice only where it would work."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from anyview.calibration.check.diagnose import Diagnosed
from anyview.calibration.check.diagnosis import Diagnosis
from anyview.calibration.explain.causes import Fault
from anyview.calibration.explain.setups import LATENCY
from anyview.calibration.summary import offsets_in_words
from anyview.calibration.writing import way_to_write
from anyview.cameras.storage import offsets_document
from anyview.episode import keys
from anyview.episode.corrections import with_offsets
from anyview.episode.sampling import evenly
from anyview.geometry.poses import apart

Finding = dict[str, Any]

_NOTHING_VERIFIED = "Nothing could be verified: the arm is out of view or barely moves, or several things are wrong"
_NO_INTRINSICS = "There are no intrinsics. Give them with --calibration; `anyview lens` measures them"
_ADVICE = {
    "--apply": "`anyview calibrate --apply` repairs it.",
    "--out": "`anyview calibrate --out DIR` writes a repaired copy.",
    "import": "`anyview import` and then `anyview calibrate --apply` repair it.",
}
_LEAST_SLIP = 0.01  # Metres by which zeros must misplace the hand to be a fault.
_LEAST_LATENCY, _LEAST_SCALE, _LEAST_FOCAL = 0.7, 0.01, 0.02  # Frames, and shares.
_HAND_FRAMES = 200


def findings_of(diagnosed: Diagnosed) -> list[Finding]:
    """Each has a `kind`, a `camera`, `episodes`, a `message`, and in `repair` the way to repair it, if there is one."""
    findings = [*_of_storage(diagnosed), *_of_swaps(diagnosed), *_of_zeros(diagnosed)]
    for camera in diagnosed.source.mounts:
        findings += [*_of_terms(diagnosed, camera), *_of_episodes(diagnosed, camera)]
        if not any(x["camera"] in (camera, None) for x in findings):
            findings += _of_absence(diagnosed, camera)
    return findings


def unverified_episodes(diagnosed: Diagnosed) -> dict[str, list[int]]:
    """Return each camera's episodes that show too little to judge."""
    return {
        camera: [
            episode
            for episode, own in enumerate(episodes)
            if not any(x.verified or x.kind for x in own) and not diagnosed.solution.is_trusted((camera, episode))
        ]
        for camera, episodes in diagnosed.diagnoses.items()
    }


def _finding(kind: str, camera: str | None, episodes: list[int], cause: str, repair: str | None = None) -> Finding:
    message = f"{cause}." if repair is None else f"{cause}. {_ADVICE[repair]}"
    return {"kind": kind, "camera": camera, "episodes": episodes, "message": message, "repair": repair}


def _way(diagnosed: Diagnosed, camera: str | None, episodes: list[int], rescales: bool = False) -> str | None:
    """How `calibrate` would repair these episodes. None unless it trusts them."""
    cameras = diagnosed.solution.found.cameras if camera is None else [camera]
    trusted = all(any(diagnosed.solution.is_trusted((x, episode)) for x in cameras) for episode in episodes)
    return way_to_write(diagnosed.solution, rescales) if trusted else None


def _of_storage(diagnosed: Diagnosed) -> Iterator[Finding]:
    source = diagnosed.source
    for cause in (
        () if source.dataset is None else (x for episodes, x in source.dataset.disagreements() if not episodes)
    ):
        yield _finding("files", None, [], cause.removesuffix("."))
    for key in source.reshaped:
        camera = next((x for x in source.mounts if key in (keys.intrinsics(x), keys.extrinsics(x))), None)
        cause = f"{key} is stored flat or as 3×4, which training refuses"
        yield _finding("matrix_shape", camera, list(range(len(source))), cause, way_to_write(diagnosed.solution))


def _of_swaps(diagnosed: Diagnosed) -> Iterator[Finding]:
    pairs = defaultdict(list)
    for (camera, episode), name in sorted(diagnosed.solution.source.mends.swaps.items()):
        pairs[name, camera].append(episode)
    for (name, camera), episodes in sorted(pairs.items()):
        cause = f"Its pictures are those of camera {camera!r}: they traded names, as USB cameras do after a reboot"
        yield _finding("cameras_swapped", name, episodes, cause, way_to_write(diagnosed.solution))


def _of_zeros(diagnosed: Diagnosed) -> Iterator[Finding]:
    """Zeros that never change are no fault in a recording of colour alone, since whatever finds its poses fits them."""
    source, found = diagnosed.source, diagnosed.solution.found
    sets = found.episode_offsets
    relied_on = any(source.has_depth(x) or keys.extrinsics(x) in source.columns for x in found.cameras)
    if not sets and found.joint_offsets is not None and relied_on and source.given_offsets is None:
        sets = [(list(range(len(source))), found.joint_offsets)]
    for everywhere, offsets in sets:
        if not (
            episodes := [i for i in everywhere if any(diagnosed.solution.is_trusted((x, i)) for x in found.cameras)]
        ):
            continue
        rows = np.r_[tuple(map(source.rows, episodes))]
        motion = source.whole_motion.take(rows[evenly(len(rows), _HAND_FRAMES)])
        true = with_offsets(motion, source.robot, offsets.values)
        document = {"joint_offsets": offsets_document(offsets, source.robot)}
        named = offsets_in_words(document)
        if named is not None and np.median(np.linalg.norm(true.landmarks() - motion.landmarks(), axis=1)) > _LEAST_SLIP:
            assert true.base_from_ee is not None and motion.base_from_ee is not None
            metres, radians = np.median(apart(true.base_from_ee, motion.base_from_ee, np.zeros(3)), axis=1)
            cause = f"{named}. That misplaces the gripper by {1000 * metres:.0f} mm and {np.degrees(radians):.0f}°"
            yield _sure(diagnosed, Fault.ZEROS, "joint_zeros", None, episodes, cause) | document


def _of_terms(diagnosed: Diagnosed, camera: str) -> Iterator[Finding]:
    """A camera without depth is always late, and whatever finds its pose allows for that."""
    solution, source = diagnosed.solution, diagnosed.source
    result, mends = solution.found.cameras.get(camera), solution.source.mends
    trusted = [x for x in range(len(source)) if solution.is_trusted((camera, x))]
    usual = 0.0 if result is None or result.latency is None else result.latency.value
    lags = {x: own.setup.terms[LATENCY] if (own := solution.explained.get((camera, x))) else usual for x in trusted}
    for lag, episodes in _by_value(lags if source.has_depth(camera) else {}, 0, _LEAST_LATENCY):
        cause = f"The pictures are {abs(lag):.1f} frames {'behind' if lag > 0 else 'ahead of'} the robot's state"
        yield _sure(diagnosed, Fault.LATENCY, "time_offset", camera, episodes, cause)
    for scale, episodes in _by_value({x: mends.depth_scales.get((camera, x), 1) for x in trusted}, 1, _LEAST_SCALE):
        cause = f"The depth is {scale:.3f} times what it should be"
        yield _sure(diagnosed, Fault.SCALE, "depth_unit", camera, episodes, cause)
    for factor, episodes in _by_value({x: mends.focals.get((camera, x), 1) for x in trusted}, 1, _LEAST_FOCAL):
        stored = source.columns[keys.intrinsics(camera)][source.bounds[episodes[0]], 0, 0]
        cause = f"The focal length should be about {factor * stored:.0f} pixels, not {stored:.0f}"
        yield _sure(diagnosed, Fault.FOCAL, "intrinsics", camera, episodes, cause)


def _by_value(values: Mapping[int, float], ideal: float, least: float) -> list[tuple[float, list[int]]]:
    episodes = defaultdict(list)
    for episode, value in values.items():
        episodes[value].append(episode)
    return [(value, own) for value, own in episodes.items() if abs(value - ideal) > least]


def _sure(
    diagnosed: Diagnosed, fault: Fault, kind: str, camera: str | None, episodes: list[int], cause: str
) -> Finding:
    """Name a fitted term, unless something else explains the data about as well."""
    own = [x for (name, i), x in diagnosed.solution.explained.items() if camera in (None, name) and i in episodes]
    if any(fault in x.doubtful for x in own):
        cause = f"The arm is not where the calibration puts it, and the data do not say why. One possibility: {cause}"
        return _finding("unexplained", camera, episodes, cause)
    repair = None if fault is Fault.LATENCY else _way(diagnosed, camera, episodes, fault is Fault.SCALE)
    return _finding(kind, camera, episodes, cause, repair)


def _of_episodes(diagnosed: Diagnosed, camera: str) -> Iterator[Finding]:
    causes: dict[tuple[str, bool], dict[int, Diagnosis]] = defaultdict(dict)
    solution = diagnosed.solution
    for episode, own in enumerate(diagnosed.diagnoses[camera]):
        if camera in solution.found.cameras:
            found = solution.is_trusted((camera, episode))
        else:  # No search was made, but the exam made its own.
            exam = diagnosed.exams.get(camera)
            guessed = (
                exam is None or not exam.source.has_depth(camera) or (exam.hand is not None and exam.hand.is_guess)
            )
            located = any(x.pose is not None for x in own) and not guessed
            found = not any(x.spoils for x in own) and (located or (exam is not None and exam.mount is not None))
        explanation = solution.explained.get((camera, episode))
        doubtful = explanation is not None and Fault.POSE in explanation.doubtful
        for diagnosis in own:
            if diagnosis.kind is not None:
                kind = "unexplained" if doubtful and diagnosis.kind == "pose_error" else diagnosis.kind
                causes[kind, found and diagnosis.is_of_pose].setdefault(episode, diagnosis)
    for (kind, repairable), by_episode in causes.items():
        episode, first = next(iter(by_episode.items()))
        cause = (
            first.cause if len({x.cause for x in by_episode.values()}) == 1 else f"{first.cause} (episode {episode})"
        )
        yield _finding(kind, camera, list(by_episode), cause, way_to_write(solution) if repairable else None)


def _of_absence(diagnosed: Diagnosed, camera: str) -> Iterator[Finding]:
    """For a camera with no other finding, whether nothing at all is known of it."""
    source, found = diagnosed.source, diagnosed.solution.found
    everything, result = list(range(len(source))), found.cameras.get(camera)
    if camera in diagnosed.exams:
        if source.has_depth(camera) and unverified_episodes(diagnosed)[camera] == everything:
            yield _finding("unverified", camera, everything, _NOTHING_VERIFIED)
    elif result is not None:
        if result.mount == "static" and not any(x.estimate.trusted for x in result.groups):
            reason = max(result.groups, key=lambda x: len(x.segments)).estimate.reason or ""
            yield _finding("no_calibration", camera, everything, f"No pose is stored or found. {reason.rstrip('.')}")
    elif source.has_depth(camera) or source.mounts[camera] == "static" or not found.cameras:
        # Training needs no pose for a wrist camera with colour alone, beside cameras that were found.
        yield _finding("no_calibration", camera, everything, _NO_INTRINSICS)
