"""Let the data decide what a calibration file leaves open."""

import logging
from collections.abc import Mapping

from anyview.calibration.pooling import Group
from anyview.calibration.twists import pose_error
from anyview.episode import keys
from anyview.errors import AnyviewError
from anyview.importers.source import Source
from anyview.repair.solve import solve_static, solve_wrist

log = logging.getLogger(__name__)

_NEAR = 0.3, 25.0  # Metres and degrees. Two readings of one matrix are a quarter turn or more apart, as a rule.


def settle_readings(
    source: Source, solved: Mapping[str, list[Group]] | None = None, workers: int | None = None
) -> None:
    """A file's pose is read in the one way that agrees with self-calibration. `solved` has that, where it is done."""
    for camera, given in source.given.items():
        if len(given.poses) < 2:
            continue
        groups, on_wrist = (solved or {}).get(camera, []), source.mounts[camera] == "wrist"
        if not groups and source.has_depth(camera) and keys.intrinsics(camera) in source.columns:
            source.require_motion()
            groups = (solve_wrist if on_wrist else solve_static)(source, camera, workers)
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
