"""Add to a live observation what training recovered: true joints, the hand's pose, lenses, camera poses and depth."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from anyview.calibration.recovery.rig import RecoveredRig, posed_image
from anyview.cameras.camera import CameraCalibration
from anyview.depth.registry import estimate_millimetres
from anyview.depth.source import DepthSource
from anyview.episode import keys
from anyview.episode.corrections import at_times
from anyview.episode.motion import Motion
from anyview.episode.units import as_metres
from anyview.errors import AnyviewError
from anyview.runtime.stored_pose import StoredPose

Observation = dict[str, Any]
_MOTION_KEYS = keys.STATE, keys.JOINT_POSITIONS, keys.EE_POSE


class Completion:
    """Completes one robot's observations.

    Intrinsics or a pose that an observation has are believed, and depth is estimated regardless.
    """

    def __init__(
        self,
        rig: RecoveredRig,
        wanted: Collection[str],
        source: DepthSource | None,
        tracked: Collection[str] = (),
        check_cameras: bool = True,
    ) -> None:
        """`wanted` are the keys that the policy reads. Something else gives the poses of the `tracked` cameras."""
        self.rig, self._wanted, self._source = rig, list(wanted), source
        self._tracked, self._check_cameras = tracked, check_cameras
        self._cameras = keys.cameras_in(wanted)
        self.estimated = [x for x in rig.estimated if keys.depth(x) in wanted]
        self._posed = [x for x in rig.posed if x in self._cameras]
        self._on_wrist = [x for x in self._posed if rig.calibration.mounts[x] == "wrist"]
        self._watched = [x for x in rig.appearances if x in self._cameras]
        self.stored = {x: StoredPose(rig, x) for x in self._posed}

    def for_another_robot(self) -> Completion:
        return Completion(self.rig, self._wanted, self._source, self._tracked, self._check_cameras)

    @property
    def delay(self) -> int:
        """How many earlier observations it takes to place the arm as the pictures show it."""
        return math.ceil(max(map(self.rig.latency, [*self.estimated, *self._on_wrist, *self._watched]), default=0))

    @property
    def optional_keys(self) -> list[str]:
        return [key(x) for x in self._posed for key in (keys.intrinsics, keys.extrinsics)]

    @property
    def required_keys(self) -> list[str]:
        rig, calibration = self.rig, self.rig.calibration
        supplied = {*self.optional_keys, *map(keys.depth, self.estimated)}
        required = [key for key in self._wanted if key not in supplied]
        needs_hand = keys.EE_POSE in required or bool(self._on_wrist)
        from_model = calibration.robot is not None and rig.hand is None
        if needs_hand:
            required = [key for key in required if key != keys.EE_POSE] + ([] if from_model else [keys.EE_POSE])
        if needs_hands := keys.EE_POSES in required and calibration.robot is not None:
            required.remove(keys.EE_POSES)
        if self.estimated or needs_hands or (needs_hand and (from_model or calibration.moves_joints)):
            required.append(keys.JOINT_POSITIONS if calibration.joint_map is None else keys.STATE)
        return list(dict.fromkeys(required))

    def confirms(self, observation: Observation) -> list[str]:
        """The cameras whose stored poses it checks against this observation's pictures."""
        own = [x for x in self._posed if not self._is_tracked(x, observation) and keys.extrinsics(x) not in observation]
        return own if self._check_cameras else []

    def reset(self) -> None:
        for camera in self.stored.values():
            camera.reset()

    def __call__(self, history: Sequence[Observation], count: int) -> list[Observation]:
        """Complete the last `count` of these consecutive observations, whose colour is (h w 3) uint8."""
        return [self.with_depth(x) for x in self.calibrated(history, count)]

    def calibrated(self, history: Sequence[Observation], count: int) -> list[Observation]:
        """Do that but for the depth, which needs the tracked cameras' poses. Earlier ones need no pictures."""
        known = [key for key in _MOTION_KEYS if all(key in x for x in history)]
        recorded = {key: np.stack([x[key] for x in history]) for key in known}
        self._require_sound(recorded)
        has_joints = self.rig.calibration.joint_map is None or keys.STATE in recorded
        motion = self.rig.motion(recorded) if has_joints else Motion()
        return [self._complete(history[t], motion, t) for t in range(len(history))[-count:]]

    def with_depth(self, observation: Observation) -> Observation:
        """Add the estimated depth to a calibrated observation."""
        if not self.estimated:
            return observation
        assert self._source is not None
        images = {x: posed_image(observation, x, observation[keys.joints_seen(x)]) for x in self.estimated}
        depths = estimate_millimetres(self._source, images)
        return observation | {keys.depth(name): as_metres(depth) for name, depth in depths.items()}

    def _is_tracked(self, name: str, observation: Observation) -> bool:
        """Tracking from colour needs the joints."""
        joints = keys.JOINT_POSITIONS if self.rig.calibration.joint_map is None else keys.STATE
        return name in self._tracked and (name not in self._watched or joints in observation)

    def _complete(self, observation: Observation, motion: Motion, t: int) -> Observation:
        result = dict(observation)
        result |= {key: values[t] for key, values in motion.columns().items()}
        late = {*self.estimated, *self._on_wrist, *(() if motion.joint_positions is None else self._watched)}
        seen = {x: at_times(motion, np.array([t - self.rig.latency(x)])) for x in late}
        for name in self._cameras:
            if keys.depth(name) in result and (scale := self.rig.depth_scale(name)) != 1:
                result[keys.depth(name)] = result[keys.depth(name)] / np.float32(scale)
        for name in self._posed:
            hands = (
                seen[name].carrying(name, self.rig.calibration.robot).base_from_ee if name in self._on_wrist else None
            )
            if keys.intrinsics(name) not in result:  # Otherwise it is undistorted already.
                result[keys.raw(name)] = result[keys.rgb(name)]
            result |= self._calibrated(name, result, None if hands is None else hands[0])
        return result | {
            keys.joints_seen(x): own.joint_positions[0] for x, own in seen.items() if own.joint_positions is not None
        }

    def _calibrated(self, name: str, observation: Observation, hand: np.ndarray | None) -> Observation:
        """What the observation lacks of a camera's lens and pose."""
        rgb, stored = observation[keys.rgb(name)], self.stored[name]
        needs_pose = keys.extrinsics(name) in self._wanted and keys.extrinsics(name) not in observation
        needs_pose &= not self._is_tracked(name, observation)
        estimate = stored.find(rgb) if needs_pose and hand is None and self._check_cameras else stored.latest
        assert estimate.lens is not None
        camera = CameraCalibration.from_estimate(estimate, self.rig.calibration.mounts[name])
        lens = None if keys.intrinsics(name) in observation else estimate.lens.at_size(rgb.shape[:2])
        return replace(camera, lens=lens, poses=camera.poses if needs_pose else {}).apply_live(observation, name, hand)

    def _require_sound(self, recorded: Mapping[str, np.ndarray]) -> None:
        robot, joint_map = self.rig.calibration.robot, self.rig.calibration.joint_map
        key = keys.JOINT_POSITIONS if joint_map is None else keys.STATE
        if robot is None or key not in recorded:
            return
        values, count = recorded[key], len(robot.joints) if joint_map is None else max(joint_map.entries) + 1
        enough = values.ndim == 2 and (values.shape[1] == count if joint_map is None else values.shape[1] >= count)
        if not enough or not np.isfinite(values).all():
            raise AnyviewError(f"{key} must be {count} finite numbers for {robot.name}, not {values[-1].tolist()}.")
