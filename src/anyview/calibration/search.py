"""Search for a source's cameras with the calibration methods, believing no stored pose."""

from collections.abc import Sequence
from dataclasses import replace

from anyview.calibration.check.diagnosis import consistent
from anyview.calibration.methods.registry import assign_methods
from anyview.calibration.readings import settle_joints
from anyview.cameras.calibration import Calibration, Group, JointOffsets
from anyview.cameras.lens import Lens
from anyview.episode import keys
from anyview.episode.validation import require_intrinsics, require_poses
from anyview.errors import AnyviewError, require_choice
from anyview.importers.source import Source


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
        found = method.solve(source, own, result.joint_offsets, workers)
        result.cameras |= found.cameras
        result.joint_offsets = result.joint_offsets or found.joint_offsets
        result.inseparable += found.inseparable
    result.robot, result.joint_map = source.robot, source.joint_map
    for camera, group in result.groups():
        group.estimate = replace(group.estimate, lens=lens_of(source, camera, group))
    return result


def require_sound(source: Source, cameras: Sequence[str]) -> None:
    """Refuse a robot's state or intrinsics that no method could work with."""
    source.require_motion()
    for camera in (x for x in cameras if keys.intrinsics(x) in source.columns):
        require_intrinsics(camera, source.columns[keys.intrinsics(camera)], source.size(camera))
    if keys.EE_POSE in source.columns:
        require_poses(f"The values of {keys.EE_POSE}", source.columns[keys.EE_POSE])
    if (fault := consistent(source.stored_motion, source.robot)[1]) is not None:
        raise AnyviewError(f"{keys.EE_POSE} does not follow the joints. {fault.cause}.")


def lens_of(source: Source, camera: str, group: Group) -> Lens | None:
    """Return a group's fitted lens, or else its first frame's intrinsics, with any distortion that the user gave."""
    lens, intrinsics = group.estimate.lens, source.column(keys.intrinsics(camera), group.pieces[0].episode)
    if lens is None and intrinsics is not None:
        lens = Lens(intrinsics[group.pieces[0].frames.start].astype(float), source.size(camera))
    given = source.given[camera].lens if camera in source.given else None
    return lens if given is None or lens is None else replace(given, intrinsics=lens.intrinsics)
