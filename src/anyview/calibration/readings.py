"""Let the pictures decide what a dataset or a calibration file leaves open."""

import logging

from anyview.calibration.methods.colour.hypotheses import settle_hypothesis
from anyview.calibration.methods.registry import assign_methods
from anyview.cameras.calibration import Calibration
from anyview.episode import keys
from anyview.errors import AnyviewError
from anyview.geometry.poses import pose_error
from anyview.importers.source import Source

log = logging.getLogger(__name__)

_NEAR = 0.3, 25.0  # Metres and degrees. Two readings of one matrix are a quarter turn or more apart, as a rule.


def settle_joints(source: Source) -> None:
    """Choose how the joints are read, where the dataset allows more than one way.

    If the pictures bear out none of the robots that `robot_type` suggests, a stored hand pose does without them.
    """
    if len(source.hypotheses) < 2:
        return
    try:
        settle_hypothesis(source, list(source.mounts))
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
