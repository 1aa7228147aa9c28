"""Find where the arms stand against each other, where the robot's model does not say."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from scipy.spatial.transform import Rotation

from anyview.calibration.methods.colour.bases import refine_base
from anyview.calibration.methods.colour.camera import parameters_of
from anyview.calibration.methods.colour.hypotheses import ANY_GAIN, settle_hypothesis
from anyview.calibration.methods.colour.method import ArmColour
from anyview.calibration.methods.episodes import spread
from anyview.calibration.methods.method import lens_of
from anyview.calibration.views import Excerpt, OneArm, parked
from anyview.cameras.calibration import Calibration, Group
from anyview.cameras.failures import Failure
from anyview.cameras.lens import Lens
from anyview.episode import keys
from anyview.errors import AnyviewError
from anyview.geometry.placement import rigid
from anyview.importers.source import Source
from anyview.robots.joint_map import Hypothesis, RoughFit
from anyview.robots.model import Pose

log = logging.getLogger(__name__)

_EPISODES = 8
_MOST_STD = 0.012  # Metres, in a base's position.
_MOST_SCATTER = 0.03  # Metres by which the views of a base may disagree.


def place_bases(source: Source) -> None:
    """Place every base that is not placed yet, and have `source` read its joints as that bears out.

    Each arm alone is a calibration target, which gives a fixed camera's pose in that arm's own frame. The same camera
    in two arms' frames gives one base in the other's. The first arm settles the lens, so that an error in the focal
    length moves both alike. A fit of all arms together then refines it. All this is from colour, depth or no depth.
    """
    assert source.robot is not None
    source.require_motion()
    sample = parked(source)
    sample = Excerpt(sample, [(x, range(sample.length(x))) for x in spread(range(len(sample)), _EPISODES)])
    hypotheses, cameras = source.hypotheses, [name for name, mount in source.mounts.items() if mount == "static"]
    found, lenses, names = list[Calibration](), dict[str, Lens](), [arm.name for arm in source.robot.arms]
    for number, name in enumerate(names):
        log.info("Finding the base of arm %r.", name)
        arm = OneArm(sample, number, hypotheses, alone=True, lenses=lenses)
        if len(arm.hypotheses) > 1:
            settle_hypothesis(arm, cameras)
        found.append(ArmColour().solve(arm, cameras, None, 1))
        for camera, group in found[-1].groups():
            group.estimate = replace(group.estimate, lens=lens_of(arm, camera, group))
        if not (cameras := [x for x in cameras if _located(found[-1], x)]):
            reasons = dict.fromkeys(group.estimate.reason or "" for _, group in found[-1].groups())
            raise _unplaced(name, " ".join(reasons))
        hypotheses = [replace(arm.whole(arm.hypotheses[0]), gain_std=_gain_std(hypotheses, arm), rough_fit=None)]
        lenses = lenses or _one_lens_each(found[0], [x for x in cameras if keys.intrinsics(x) not in source.columns])
    bases = {name: _base(name, found[0], own, cameras) for name, own in zip(names[1:], found[1:], strict=True)}
    settled = replace(hypotheses[0], robot=hypotheses[0].robot.with_bases(bases), gain_std=0.0)
    settled = replace(settled, rough_fit=_rough_fit(found, cameras[0]))
    groups = [(name, _located(found[0], name)[0]) for name in cameras]
    if settled.rough_fit is not None:
        for own in (x for x in settled.robot.arms if x.base is not None):
            settled, std = refine_base(sample, settled, own, groups)
            log.info(
                "Arm %r stands at (%.3f, %.3f, %.3f) m, give or take %.0f mm.",
                own.name,
                *settled.robot.bases[own.name].position,
                1000 * std,
            )
            if std > _MOST_STD:
                raise _unplaced(own.name, Failure.IMPRECISE.value)
    source.use_hypothesis(settled)


def _located(found: Calibration, camera: str) -> list[Group]:
    """A camera's trusted groups, the largest first. A distance that one arm leaves open, two may settle."""
    groups = found.cameras[camera].groups if camera in found.cameras else []
    return sorted(
        (x for x in groups if x.estimate.failure in (None, Failure.IMPRECISE)), key=lambda x: -len(x.segments)
    )


def _gain_std(before: Sequence[Hypothesis], arm: OneArm) -> float:
    """How far the next arm's scales may be off: as far as this one's might, before they were fitted."""
    unit = None if arm.joint_map is None else arm.joint_map.unit
    return next((x.gain_std for x in before if x.joint_map is None or x.joint_map.unit == unit), ANY_GAIN)


def _one_lens_each(found: Calibration, cameras: Sequence[str]) -> dict[str, Lens]:
    """The lens of each of these cameras that had the same one throughout."""
    lenses = {name: [x.estimate.lens for x in _located(found, name) if x.estimate.lens] for name in cameras}
    return {
        name: x[0] for name, x in lenses.items() if x and all(np.allclose(y.intrinsics, x[0].intrinsics) for y in x)
    }


def _base(name: str, first: Calibration, own: Calibration, cameras: Sequence[str]) -> Pose:
    """Average the base's pose over the camera poses that both arms' fits trust, by their precision."""
    poses, weights = [], []
    for camera in cameras:
        for a, b in product(_located(first, camera), _located(own, camera)):
            if any(own.cameras[camera].group_at(x.episode, x.frames[len(x.frames) // 2]) is b for x in a.segments):
                assert a.estimate.pose is not None and b.estimate.pose is not None
                poses.append(a.estimate.pose @ np.linalg.inv(b.estimate.pose))
                weights.append(1 / sum((x.estimate.uncertainty or (1.0,))[0] ** 2 for x in (a, b)))
    if not poses:
        raise _unplaced(name, "")
    stack = np.array(poses)
    middle = np.average(stack[:, :3, 3], 0, weights)
    if (gap := float(np.median(np.linalg.norm(stack[:, :3, 3] - middle, axis=1)))) > _MOST_SCATTER:
        raise _unplaced(name, f"The pictures put it in places that are {1000 * gap:.0f} mm apart. Was it moved?")
    return Pose.from_matrix(rigid(Rotation.from_matrix(stack[:, :3, :3]).mean(weights).as_matrix(), middle))


def _rough_fit(found: Sequence[Calibration], camera: str) -> RoughFit | None:
    """What the arms' own fits give the fit of the whole robot to start from."""
    estimate, latency = _located(found[0], camera)[0].estimate, found[0].cameras[camera].latency
    offsets = [x.joint_offsets.values for x in found if x.joint_offsets is not None]
    if not offsets or estimate.lens is None:
        return None
    start = parameters_of(estimate, 0.0 if latency is None else latency.value)
    return RoughFit(camera, start.camera_from_base, start.terms, np.sum(offsets, axis=0))


def _unplaced(arm: str, why: str) -> AnyviewError:
    return AnyviewError(
        f"Cannot tell where the base of arm {arm!r} stands. A fixed camera must show every arm moving, in the same "
        f"episodes. {why}".strip()
    )
