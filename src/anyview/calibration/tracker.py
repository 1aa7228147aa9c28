"""Follow a fixed camera while the robot runs: lock on, notice a bump, and lock on again."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from anyview.calibration.glance import Glance, shows_same_scene
from anyview.calibration.icp.background import changed_share
from anyview.calibration.icp.bodies import Body, model_body
from anyview.calibration.icp.fit import Fitter
from anyview.calibration.icp.frames import DepthFrames, arm_pixels, diverse_frames, shrink
from anyview.calibration.icp.locate import LEAST_POINTS, confirm, find, locate_near, slide
from anyview.calibration.icp.odometry import Alignment, Frame, align
from anyview.cameras.calibration import Estimate
from anyview.cameras.failures import Failure
from anyview.episode import keys
from anyview.episode.kinematics import all_hands
from anyview.episode.motion import Motion
from anyview.episode.units import as_metres
from anyview.episode.validation import require_intrinsics, require_metres
from anyview.errors import AnyviewError
from anyview.geometry.poses import pose_error
from anyview.robots.model import Robot

Basis = Literal["given", "rough", "fit"]

_MOST_KEYFRAMES = 6
_NEW_KEYFRAME = 0.05, 0.1  # Metres that the hand must move for a new keyframe: before the lock, and after.
_GOOD_ENOUGH, _ROUGH = (0.003, 0.5), (0.0075, 2.0)  # Standard errors, in metres and degrees.
_CHANGED = 0.1
_SAME_SCENE = 0.6
_SAME_DETAIL = 0.3  # The share of a picture's detail that stays exactly in place only if the camera does.
_LEAST_DEPTH = 0.05  # The share of the pixels below which the lens counts as covered.
_FURTHEST_TURN = 30.0  # Degrees from the last pose at which an unsure fit is still worth using.
_RETRIES, _RETRY_EVERY = (1, 2, 4, 8), 16  # The frames after a failure on which a still arm is looked at again.


@dataclass(frozen=True, eq=False)
class Lock:
    base_from_camera: np.ndarray | None
    """The best pose there is. It is not to be relied on unless `trusted`."""
    trusted: bool
    moved: bool
    """Whether the camera was found to have moved in this frame."""
    failure: Failure | None
    basis: Basis | None = None
    """What speaks for the pose. Only a `fit` is `trusted`. With None, nothing does, or something speaks against it."""
    checked: bool = False
    """Whether the arm has been seen where the pose puts it, even if that does not pin the pose down."""
    zeros: np.ndarray | None = None
    """What to add to the joints, if the motors were found to have been calibrated again."""
    search_time: float = 0.0
    """The seconds that are allowed for this frame's search. A simulator holds the arm for that long."""

    @property
    def reason(self) -> str | None:
        """Why the pose is not trusted, for the user."""
        return None if self.failure is None else self.failure.value

    @property
    def searching(self) -> bool:
        return self.failure is Failure.SEARCHING

    @property
    def blind(self) -> bool:
        return self.failure is Failure.NO_DEPTH


@dataclass(frozen=True, eq=False)
class _Memory:
    """The latest frame whose pose had a basis."""

    depth_frames: DepthFrames
    frame: Frame
    pose: np.ndarray
    basis: Basis


@dataclass(frozen=True, eq=False)
class _Look:
    """One frame, with the costly things that may be asked of it."""

    depth_frames: DepthFrames
    frame: Frame
    body: Body
    memory: _Memory | None
    glance: Glance | None

    @cached_property
    def fitter(self) -> Fitter:
        return Fitter(self.body, self.depth_frames)

    @cached_property
    def shift(self) -> Alignment:
        """Since the remembered frame."""
        assert self.memory is not None
        arm = Fitter(self.body, self.memory.depth_frames).outline(self.memory.pose, 0.01)[0]
        return align(self.memory.frame, self.frame, arm)

    def bears_out(self, pose: np.ndarray, least: float = 0.8, enough: float = 0.98) -> bool | None:
        """None if the arm does not settle it, by an agreement under `least` or over `enough`."""
        evidence = self.fitter.evidence(pose)
        if evidence.refuted[0] >= 10 and evidence.agreement < least:
            return False
        return True if evidence.confirmed[0] >= LEAST_POINTS and evidence.agreement > enough else None


class Tracker:
    """Follows a fixed camera by the arm in its depth.

    Give `update` each observation, with the dataset's keys. A reported pose is only a hint for the first lock.
    """

    def __init__(self, robot: Robot, camera: str, still_scene: bool = True) -> None:
        """Track the `camera` of this name by the `robot`'s shapes. On a base that drives, turn `still_scene` off."""
        self._still_scene = still_scene
        if not any(link.shapes for link in robot.links):
            raise AnyviewError(f"Tracking needs the robot's shapes, and the model {robot.name!r} has none.")
        self._robot, self._camera, self._body = robot, camera, model_body(robot)
        self._estimate = Estimate(None, Failure.OUT_OF_VIEW)
        self._basis: Basis | None = None
        self._keyframes: list[DepthFrames] = []
        self._hinted = False  # Whether a reported or once trusted pose rules out the fits that are far from it.
        self._last: Frame | None = None
        self._memory: _Memory | None = None
        self._scene: Glance | None = None  # As it was when the pose was found, or last borne out.
        self._waited, self._borne_out = 0, False

    def update(self, observation: Mapping[str, Any]) -> Lock:
        look = self._read(observation)
        now = look.depth_frames
        if self._last is None:
            self._take_hint(observation.get(keys.extrinsics(self._camera)))
        if np.count_nonzero(now.depth) < _LEAST_DEPTH * now.depth.size:
            return Lock(self._estimate.pose, False, False, Failure.NO_DEPTH)
        before = self._last if self._still_scene else None
        changed = before is not None and bool(changed_share(before.depth, look.frame.depth) > _CHANGED)
        moved = self._basis is not None and self._watch(look, changed)
        if changed and self._basis is None and self._keyframes and _is_elsewhere(self._since_last(look)):
            self._keyframes = []
        if self._keep(now):
            self._improve(look)
        if self._basis is None or self._scene is None:
            self._scene = None if self._basis is None else look.glance
        self._last, estimate = look.frame, self._estimate
        if self._basis is not None and estimate.pose is not None:
            self._memory = _Memory(now, look.frame, estimate.pose, self._basis) if self._still_scene else None
            self._hinted = True
        checked = self._basis is not None and (self._basis != "given" or self._borne_out)
        return Lock(estimate.pose, estimate.trusted, moved, estimate.failure, self._basis, checked)

    def _read(self, observation: Mapping[str, Any]) -> _Look:
        needed = keys.depth(self._camera), keys.intrinsics(self._camera), keys.JOINT_POSITIONS
        if absent := [key for key in needed if key not in observation]:
            raise AnyviewError(f"The observation lacks {', '.join(absent)}, which tracking needs.")
        depth, intrinsics, joints = (np.asarray(observation[key]).squeeze() for key in needed)
        depth = as_metres(depth)
        if depth.ndim != 2 or not np.isfinite(joints).all():
            raise AnyviewError("Tracking takes one depth image at a time, and joint positions that are finite.")
        if self._last is None:
            require_intrinsics(self._camera, intrinsics[None], (depth.shape[0], depth.shape[1]))
            require_metres(self._camera, depth)
        joints = joints[None].copy()
        motion = Motion(self._robot.base_from_ee(joints), joints)
        now = DepthFrames(
            *shrink(depth[None], intrinsics), replace(motion, base_from_hands=all_hands(motion, self._robot))
        )
        rgb = observation.get(keys.rgb(self._camera))
        colour = rgb.copy() if isinstance(rgb, np.ndarray) and (rgb.dtype, rgb.shape[2:]) == (np.uint8, (3,)) else None
        return _Look(
            now,
            Frame(now.depth[0], now.intrinsics, colour),
            self._body,
            self._memory,
            None if colour is None else Glance(colour),
        )

    def _take_hint(self, hint: Any) -> None:
        if hint is not None and np.isfinite(pose := np.array(hint, float)).all() and pose.any():
            self._estimate, self._basis, self._hinted = Estimate(pose, Failure.OUT_OF_VIEW), "given", True

    def _watch(self, look: _Look, changed: bool) -> bool:
        """Give up a pose that the frame speaks against. Returns whether that is because the camera moved."""
        pose = self._estimate.pose
        assert pose is not None
        # While the background stays put, a part that fits badly or a passing hand does not speak against a fit.
        stood = (
            self._scene is not None
            and look.glance is not None
            and shows_same_scene(self._scene, look.glance, _SAME_DETAIL)
        )
        verdict = (
            look.bears_out(pose, 0.5) if stood and (self._basis == "fit" or self._borne_out) else look.bears_out(pose)
        )
        self._borne_out |= bool(verdict)
        if verdict:
            self._scene = None
        if verdict or (verdict is None and (stood or not changed)):
            return False
        elsewhere = look.memory is not None and _is_elsewhere(look.shift)
        # A scene that is only hidden has not shifted, and then an arm that nearly fits is enough.
        if verdict is None and (not elsewhere or (not look.shift.moved and look.bears_out(pose, enough=0.9))):
            return False
        moved = elsewhere or self._estimate.trusted
        if moved:
            self._keyframes = []
        else:  # The pose was wrong all along, and so is the scene that was placed by it.
            self._memory, self._waited = None, 0
        self._estimate, self._basis = Estimate(pose, Failure.OUT_OF_VIEW), None
        self._borne_out, self._scene = False, None
        return moved

    def _since_last(self, look: _Look) -> Alignment:
        assert self._last is not None
        return align(self._last, look.frame, np.zeros(self._last.depth.shape, bool))

    def _keep(self, now: DepthFrames) -> bool:
        """Make a keyframe of it, if that is worth another fit."""
        trusted, doubt = self._estimate.trusted, self._estimate.uncertainty or (np.inf, np.inf)
        if trusted and (len(self._keyframes) == _MOST_KEYFRAMES or np.less(doubt, _GOOD_ENOUGH).all()):
            return False
        gaps = (np.linalg.norm(x.motion.landmarks() - now.motion.landmarks()) for x in self._keyframes)
        self._waited = 0 if min(gaps, default=np.inf) > _NEW_KEYFRAME[trusted] else self._waited + 1
        if self._waited and (self._basis or (self._waited not in _RETRIES and self._waited % _RETRY_EVERY)):
            return False
        seen = [now, *self._keyframes]
        self._keyframes = [seen[i] for i in diverse_frames(Motion.join([x.motion for x in seen]), _MOST_KEYFRAMES)]
        return True

    def _improve(self, look: _Look) -> None:
        fitter = look.fitter if len(self._keyframes) == 1 else Fitter(self._body, DepthFrames.join(self._keyframes))
        if self._basis is None and self._memory is not None:
            self._follow_scene(look, self._memory)
        if not self._hinted and len(self._keyframes) == 1:  # With no hint, one picture of a hand may fit two ways.
            self._estimate = Estimate(self._estimate.pose, Failure.NEEDS_MOTION)
            return
        guess = self._estimate.pose
        near = Estimate(None, Failure.OUT_OF_VIEW) if guess is None else confirm(fitter, guess)
        if near.trusted:
            self._estimate, self._basis = near, "fit"
        elif not self._estimate.trusted:
            self._weigh(
                near if near.failure is Failure.AMBIGUOUS and self._basis else self._search(fitter, guess), fitter
            )

    def _follow_scene(self, look: _Look, memory: _Memory) -> None:
        """Carry the remembered pose over to this frame. Where the scene leaves it loose, it is still a good guess."""
        shift = look.shift
        if shift.match < _SAME_SCENE:
            return
        pose = memory.pose @ shift.before_from_after if shift.moved else memory.pose
        if shift.pinned and look.bears_out(pose) is not False:
            # With no uncertainty, so that the arm goes on to improve it.
            self._estimate, self._basis = (
                Estimate(pose, None if memory.basis == "fit" else Failure.OUT_OF_VIEW),
                memory.basis,
            )
        elif shift.pinned or pose_error(pose, memory.pose, pose[:3, 3])[1] < _FURTHEST_TURN / 2:
            self._estimate = Estimate(pose, Failure.OUT_OF_VIEW)

    def _search(self, fitter: Fitter, guess: np.ndarray | None) -> Estimate:
        """Near the guess first, and then everywhere."""
        if guess is not None and self._hinted and (slid := slide(fitter, guess)).trusted:
            return slid
        found = Estimate(None, Failure.OUT_OF_VIEW) if guess is None else locate_near(fitter, guess)
        near_the_hint = self._hinted and found.failure is Failure.AMBIGUOUS
        if not (found.trusted or near_the_hint) and (guess is None or len(self._keyframes) > 1):
            anywhere = find(fitter, *arm_pixels(fitter.depth_frames), attempts=1)
            found = anywhere if anywhere.trusted or found.failure is not Failure.AMBIGUOUS else found
        return found

    def _weigh(self, found: Estimate, fitter: Fitter) -> None:
        """Choose between what was found and the pose so far, which is not trusted."""
        pose = self._estimate.pose
        if found.trusted:
            self._estimate, self._basis = found, "fit"
            return
        self._estimate = Estimate(pose, found.failure)
        if found.failure is not Failure.AMBIGUOUS or found.pose is None or found.uncertainty is None:
            return
        gap = (0.0, 0.0) if pose is None else pose_error(found.pose, pose, fitter.gripper)
        agrees = np.less(gap, np.multiply(found.uncertainty, 2.5)).all()
        sound = self._hinted and not found.rivalled and np.less(found.uncertainty, _ROUGH).all()
        if gap[1] < _FURTHEST_TURN and (self._basis is None or (sound and not (agrees and self._basis == "given"))):
            self._estimate, self._basis = found, "rough" if sound else None


def _is_elsewhere(shift: Alignment) -> bool:
    return shift.moved or shift.match < _SAME_SCENE
