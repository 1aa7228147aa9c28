"""A policy with everything that its robots share: the cameras' files, the robot's model, and what a request holds."""

import logging
from collections.abc import Collection
from dataclasses import asdict, replace
from typing import Any

from anyview.calibration.recovery.dataset import PreparedDataset
from anyview.calibration.recovery.rig import RecoveredRig
from anyview.cameras.files import in_robots_frames, settled_files
from anyview.episode import keys
from anyview.episode.observation import Field
from anyview.errors import AnyviewError, require_range
from anyview.robots.fingertips import recorded_part
from anyview.robots.mobile import base_speeds
from anyview.robots.model import Robot
from anyview.robots.registry import read_robot
from anyview.runtime.completion import Completion
from anyview.runtime.drive import LAST_ACTION
from anyview.runtime.movement import require_movable
from anyview.runtime.policy import Policy
from anyview.runtime.safety.envelope import Envelope
from anyview.runtime.safety.guard import Rules
from anyview.runtime.safety.outlook import Outlook
from anyview.runtime.safety.watch import CameraRules, Move
from anyview.runtime.settings import LiveSettings
from anyview.runtime.supervisor import Rig
from anyview.runtime.trained import envelope_for, fixed_cameras, rig_with_files, trained_views, webcam_view
from anyview.runtime.training_data import dataset_of, recovered
from anyview.runtime.warm_up import warm_up
from anyview.store.dataset import Dataset

log = logging.getLogger(__name__)

_POSE = "a rigid transform in metres"


class Deployment:
    def __init__(self, policy: Policy, settings: LiveSettings | None = None) -> None:
        self.settings = settings or LiveSettings()
        if self.settings.compile:
            policy.compile()
        config, settings = policy.config, self.settings
        dataset = _training_data(policy, settings)
        self.files = settled_files(settings, list(config.cameras))
        own, webcams = policy.rig, _webcam_data(policy, dataset, settings)
        if webcams is not None:
            policy = policy.with_rig(webcams.rig if own is None else _with_looks(own, webcams.rig))
        mounts = {} if policy.rig is None else policy.rig.calibration.mounts
        fixed = [x for x in fixed_cameras(config, dataset, self.files, settings) if mounts.get(x) != "wrist"]
        robot = _robot(settings, dataset, policy)
        self.policy = policy = policy.with_rig(rig_with_files(policy.rig, self.files, robot), settings.check_cameras)
        envelope = envelope_for(policy, webcams if webcams and settings.calibration_move else dataset, robot, settings)
        recorded = envelope.limits.hand if keys.EE_POSE in policy.required_keys else None
        self.files = in_robots_frames(self.files, robot, recorded)
        self._drives = bool(base_speeds(envelope.limits.action.names))  # Then the background says nothing of a camera.
        unmeasured = [*config.geometry.without_depth, *(() if policy.rig is None else policy.rig.estimated)]
        with_depth = [name for name in fixed if name not in unmeasured]
        by_colour = [name for name in fixed if policy.rig is not None and name in policy.rig.appearances]
        views = {}
        if settings.restore_view and webcams is not None:
            raw = {name: own is None or name not in own.posed for name in _restorable(fixed, webcams)}
            views = {name: webcam_view(config, webcams, name, raw[name]) for name in raw}
        if settings.restore_view:
            measured = [name for name in with_depth if name not in views]
            views |= trained_views(config, measured, dataset, settings.trained_camera, settings)
        if settings.restore_view and not views:
            raise AnyviewError("--restore-view needs a fixed camera, with depth or with the --dataset of its training.")
        posed = [name for name in fixed if name in views or keys.extrinsics(name) in config.observation_keys]
        trackable = [name for name in posed if name in with_depth or name in by_colour]
        self.untracked = "--no-self-calibrate is set." if not settings.self_calibrate else None
        """Why no camera is tracked, if none is."""
        self.untracked = self.untracked or _hindrance(trackable, robot, envelope)
        if settings.insists and self.untracked:
            raise AnyviewError(f"{settings.insists} needs tracking. {self.untracked}")
        tracked = () if self.untracked else tuple(trackable)
        self.rig = Rig(
            steps=config.n_action_steps,
            envelope=envelope,
            fixed=tuple(posed),
            tracked=tracked,
            robot=robot,
            calibration_move=settings.calibration_move,
            strict=settings.strict,
            drives=self._drives,
            restored=views,
            completion=self._completion(views, tracked),
            looks=config.n_obs_steps,
            by_colour=tuple(name for name in posed if name in by_colour),
            plane=None if webcams is None else webcams.rig.plane,
            wrists=tuple(
                x for x in config.cameras if settings.self_calibrate and policy.rig and x in policy.rig.fingers
            ),
            check_cameras=settings.check_cameras,
            background=settings.background,
        )
        if settings.calibration_move:
            require_movable(envelope, robot)
        self.rules = Rules(envelope.limits, {x: self._rules_for(x, fixed) for x in config.cameras}, settings.max_delay)
        self.fields, self.used = self._fields()
        """`used` are the keys that a chunk depends on. The safety layer takes hints from the others."""
        if settings.background and (set(self.rig.by_colour) & set(tracked) or self.rig.wrists):
            warm_up(policy, self.rig, self.fields)

    def _completion(self, restored: Collection[str], tracked: Collection[str]) -> Completion | None:
        policy, checks = self.policy, self.settings.check_cameras and not self._drives
        reads = [*policy.config.observation_keys, *map(keys.extrinsics, restored)]
        return None if policy.rig is None else Completion(policy.rig, reads, policy.depth_source, tracked, checks)

    def describe(self) -> dict[str, Any]:
        """Describe the observations that the policy takes and the actions that it gives, for a client."""
        config, limits = self.policy.config, self.rules.limits
        action = {"shape": [self.rig.steps, limits.drive.size], "names": list(limits.action.names) or None}
        spec = {} if limits.drive.spec is None else asdict(limits.drive.spec)
        return {
            "policy": config.policy,
            "geometry": config.geometry.kind,
            "observation": {key: field.describe() for key, field in self.fields.items()},
            "history": self.policy.history,
            "action": action | spec | {"unit": limits.unit or "the dataset's", "rate": limits.rate},
            "tracked": list(self.rig.tracked),
            "restored": list(self.rig.restored),
            "calibration_move": self.rig.calibration_move,
        }

    def _rules_for(self, name: str, fixed: list[str]) -> CameraRules:
        """A policy that reads no pose bears a camera's move only if it learned from many places."""
        rig, recovered = self.rig, self.policy.rig
        learned, posed = name in rig.envelope.outlooks, name in rig.fixed
        outlook = rig.envelope.outlooks.get(name, Outlook())
        move: Move = "followed" if name in rig.tracked else "holds"
        if name not in fixed or self._drives or (learned and not posed and outlook.roams):
            move = "borne"
        if move == "holds" and not self.settings.check_cameras:
            move = "borne"
        as_recorded = recovered is None or name not in recovered.posed  # Otherwise training saw it undistorted.
        return CameraRules(
            outlook if as_recorded else replace(outlook, places=()),
            reads_depth=name in {*rig.tracked, *rig.restored} - {*rig.by_colour}
            or keys.depth(name) in self.policy.required_keys,
            move=move,
            stands=posed or outlook.stands,
            as_trained=as_recorded and not posed and outlook.stands,
        )

    def _fields(self) -> tuple[dict[str, Field], set[str]]:
        config, rig, recovered = self.policy.config, self.rig, self.policy.rig
        fields = {
            keys.EE_POSE: Field("numbers", (4, 4), f"base_from_ee, {_POSE}"),
            keys.TASK: Field("text", (), "the instruction"),
            LAST_ACTION: Field("numbers", config.output_features[keys.ACTION].shape, "the last command that was run"),
        }
        if (arms := max(config.geometry.arms, len(self.rules.limits.drive.hands))) > 1:
            fields[keys.EE_POSES] = Field("numbers", (arms, 4, 4), f"base_from_ee for each arm, {_POSE}")
        if config.robot_state_feature is not None:
            fields[keys.STATE] = Field("numbers", config.robot_state_feature.shape, "the dataset's")
        elif recovered is not None and (joint_map := recovered.calibration.joint_map) is not None:
            fields[keys.STATE] = Field("numbers", (max(joint_map.entries) + 1,), "the dataset's")
        if rig.robot is not None:
            order = ", ".join(joint.name for joint in rig.robot.joints)
            fields[keys.JOINT_POSITIONS] = Field("numbers", (len(rig.robot.joints),), f"radians or metres, for {order}")
        required = set(self.policy.required_keys) | ({keys.TASK} if config.reads_task else set())
        optional, hints = {LAST_ACTION, *self.policy.optional_keys}, {keys.JOINT_POSITIONS, keys.EE_POSE, keys.EE_POSES}
        has_map = recovered is not None and recovered.calibration.joint_map is not None
        if rig.tracked and not has_map and (self.settings.insists or recovered is not None):
            required.add(keys.JOINT_POSITIONS)
        for name, size in config.cameras.items():
            fields |= {
                keys.rgb(name): Field("colour", (*size, 3), "RGB from 0 to 255, or floats from 0 to 1"),
                keys.depth(name): Field("depth", size, "z-depth: floats in metres or integers in mm, 0 for none"),
                keys.intrinsics(name): Field("numbers", (3, 3), "OpenCV's, in pixels of the picture that is sent"),
                keys.extrinsics(name): Field("numbers", (4, 4), f"base_from_camera with OpenCV's axes, {_POSE}"),
            }
            hints |= {keys.intrinsics(name), keys.extrinsics(name)}
            if name in rig.by_colour:
                optional.add(keys.extrinsics(name))
                required |= {keys.STATE if has_map else keys.JOINT_POSITIONS} if name in rig.restored else set()
                if recovered is not None and name not in recovered.posed:
                    required |= {keys.intrinsics(name), keys.extrinsics(name)}
                required -= {keys.extrinsics(name)} if name in rig.tracked else set()
            elif name in rig.restored:
                required |= {keys.depth(name), keys.intrinsics(name), keys.extrinsics(name)}
            if name in rig.tracked and name not in rig.by_colour:
                optional |= {keys.depth(name), keys.extrinsics(name)}
                required |= {keys.depth(name)} if self.settings.insists else set()
                required.discard(keys.extrinsics(name))
            if (file := self.files.get(name)) is not None:
                if file.poses and file.mount == "wrist":
                    required.add(keys.JOINT_POSITIONS if rig.robot is not None and rig.robot.arms else keys.EE_POSE)
                if file.lens is not None:
                    del fields[keys.intrinsics(name)]
                if file.poses:
                    del fields[keys.extrinsics(name)]
        used = required | optional
        wanted = {key: x for key, x in fields.items() if key in used | hints}
        return {key: replace(x, required=key in required, hint=key not in used) for key, x in wanted.items()}, used


def _training_data(policy: Policy, settings: LiveSettings) -> Dataset | None:
    """The dataset that is given. To restore a view with no calibration files, the one that the checkpoint names."""
    if settings.dataset is not None:
        return Dataset(settings.dataset)
    if settings.restore_view and not settings.trained_camera and policy.checkpoint is not None:
        return Dataset(dataset_of(policy.checkpoint))
    return None


def _webcam_data(policy: Policy, dataset: Dataset | None, settings: LiveSettings) -> PreparedDataset | None:
    """The dataset with its cameras recovered, if they have no depth and the checkpoint lacks what they need."""
    cameras, rig = list(policy.config.cameras), policy.rig
    if dataset is None or settings.trained_camera or not set(cameras) <= set(dataset.mounts):
        return None
    untaught = settings.self_calibrate and rig is not None and bool(rig.estimated) and not rig.appearances
    if not (settings.restore_view or untaught) or all(
        dataset.has_depth(x) for x in cameras if dataset.mounts[x] == "static"
    ):
        return None
    return recovered(dataset, cameras, settings.robot, rig)


def _with_looks(own: RecoveredRig, found: RecoveredRig) -> RecoveredRig:
    return replace(own, appearances=found.appearances, fingers=found.fingers)


def _restorable(fixed: list[str], webcams: PreparedDataset) -> list[str]:
    cameras = [name for name in fixed if not webcams.source.stored.has_depth(name)]
    for name in (x for x in cameras if x not in webcams.rig.appearances or webcams.rig.workspace is None):
        raise AnyviewError(
            f"--restore-view cannot follow camera {name!r}: the arm was not found clearly in its pictures in "
            f"{webcams.root}. `anyview calibrate` says what they lack, and `anyview align` guides the camera back."
        )
    return cameras


def _hindrance(cameras: list[str], robot: Robot | None, envelope: Envelope) -> str | None:
    """Why these cameras cannot be tracked, if they cannot."""
    if not cameras:
        return (
            "The policy reads no fixed camera's pose, or training did not learn how the arm looks: give its --dataset."
        )
    if robot is None or not any(link.shapes for link in robot.links):
        return "The checkpoint holds no shapes of the robot. Give --robot, or a --dataset that holds them."
    if envelope.limits.drive.spec is None:
        return "Nothing says what the actions mean, to hold the arm by. Give --dataset, or --actions and --gripper."
    return None


def _robot(settings: LiveSettings, dataset: Dataset | None, policy: Policy) -> Robot | None:
    if policy.rig is not None and policy.rig.calibration.robot is not None:
        if settings.robot:
            log.info("The checkpoint holds the robot that it was calibrated with, so --robot is not used.")
        return policy.rig.calibration.robot
    own = None if policy.envelope is None else policy.envelope.robot
    robot = read_robot(settings.robot) if settings.robot else own or (None if dataset is None else dataset.notes.robot)
    if robot is None:
        return None
    stored = None if dataset is None else dataset.columns.get(keys.JOINT_POSITIONS)
    count = settings.joints or (len((own or robot).joints) if stored is None else stored.shape[1])
    require_range("The number of joints", count, 1, len(robot.joints))
    return robot if count == len(robot.joints) else recorded_part(robot, count)
