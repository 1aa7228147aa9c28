"""Search for a source's cameras with the calibration methods, and let the pictures settle what is left open."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

from anyview.calibration.bases import place_bases
from anyview.calibration.check.diagnosis import consistent
from anyview.calibration.methods.colour.hypotheses import settle_hypothesis
from anyview.calibration.methods.method import lens_of
from anyview.calibration.methods.registry import assign_methods
from anyview.calibration.views import Excerpt, OneArm, over_whole_episodes, parked
from anyview.cameras.calibration import Calibration, JointOffsets
from anyview.episode import keys
from anyview.episode.validation import require_intrinsics, require_poses
from anyview.errors import AnyviewError, require_choice
from anyview.geometry.poses import pose_error
from anyview.importers.source import Source

log = logging.getLogger(__name__)

_NEAR = 0.3, 25.0  # Metres and degrees. Two readings of one matrix are a quarter turn or more apart, as a rule.


def calibrate_source(
    source: Source,
    cameras: Sequence[str] | None = None,
    workers: int | None = None,
    marker: float | None = None,
    offsets: JointOffsets | None = None,
) -> Calibration:
    """Calibrate these cameras, or all, each by the first method for which it has the inputs. Nothing is written.

    `offsets` are joint zeros that are known already, and are not fitted again.
    """
    for camera in cameras or ():
        require_choice("camera", camera, source.mounts)
    settle_joints(source)
    chosen, skipped = assign_methods(source, list(cameras or source.mounts), marker)
    result = Calibration(joint_offsets=offsets or source.given_offsets, skipped=skipped)
    for method, own in chosen.items():
        require_sound(source, own)
        for part, names in _by_carrier(still := parked(source), own):
            found = method.solve(part, names, result.joint_offsets, workers)
            for name, x in found.cameras.items():
                result.cameras[name] = x if still is source else over_whole_episodes(x, cast(Excerpt, still))
            result.joint_offsets = result.joint_offsets or found.joint_offsets
            result.inseparable += found.inseparable
    result.robot, result.joint_map = source.robot, source.joint_map
    for camera, group in result.groups():
        group.estimate = replace(group.estimate, lens=lens_of(source, camera, group))
    return result


def _by_carrier(source: Source, cameras: list[str]) -> Iterator[tuple[Source, list[str]]]:
    """With several arms, a wrist camera is calibrated by the arm that carries it. The others come first, together."""
    if source.robot is None or not source.robot.arms:
        yield source, cameras
        return
    if fixed := [name for name in cameras if source.mounts[name] == "static"]:
        yield source, fixed
    carriers = {name: source.robot.arm_carrying(name) for name in cameras if name not in fixed}
    for arm in sorted(set(carriers.values())):
        yield OneArm(source, arm, source.hypotheses, alone=False), [x for x in carriers if carriers[x] == arm]


def require_sound(source: Source, cameras: Sequence[str]) -> None:
    """Refuse a robot's state or intrinsics that no method could work with."""
    source.require_motion()
    for camera in (x for x in cameras if keys.intrinsics(x) in source.columns):
        require_intrinsics(camera, source.columns[keys.intrinsics(camera)], source.size(camera))
    if keys.EE_POSE in source.columns:
        require_poses(f"The values of {keys.EE_POSE}", source.columns[keys.EE_POSE])
    if (fault := consistent(source.stored_motion, source.robot)[1]) is not None:
        raise AnyviewError(f"{keys.EE_POSE} does not follow the joints. {fault.cause}.")


def settle_joints(source: Source) -> None:
    """Choose how the joints are read, where the dataset allows more than one way, and place the arms' bases.

    If the pictures bear out none of the robots that `robot_type` suggests, a stored hand pose does without them.
    """
    if source.robot is not None and not source.robot.placed:
        place_bases(source)
    if len(source.hypotheses) < 2:
        return
    try:
        settle_hypothesis(parked(source), list(source.mounts))
    except AnyviewError as error:
        if source.settings.robot is not None or keys.EE_POSE not in source.columns:
            raise
        log.warning("%s Until then, only the hand's pose is used.", error)
        source.drop_robot()


def settle_readings(source: Source, solved: Calibration | None = None, workers: int | None = None) -> None:
    """A file's pose is read in the one way that agrees with self-calibration. `solved` has that, where it is done."""
    for camera, given in source.given.items():
        if len(given.poses) < 2:
            continue
        result = None if solved is None else solved.cameras.get(camera)
        for method in assign_methods(source, [camera])[0] if result is None else ():
            source.require_motion()
            result = method.solve(source, [camera], None, workers).cameras[camera]
        groups = [] if result is None else result.groups
        found = [x.estimate.pose for x in groups if x.estimate.trusted and x.estimate.pose is not None]
        fitting = [
            name
            for name, pose in given.poses.items()
            for errors in (pose_error(pose, x, x[:3, 3]) for x in found)
            if errors[0] < _NEAR[0] and errors[1] < _NEAR[1]
        ]
        if len(set(fitting)) != 1:
            raise AnyviewError(
                f"Camera {camera!r}: the file's pose is ambiguous, and the data do not decide. "
                f"Say what it is, as one of: {'; '.join(given.poses)}."
            )
        log.info("Camera %r: the file's pose agrees with the arm when it is read as %s.", camera, fitting[0])
        source.use_pose(camera, given.poses[fitting[0]])
