"""A policy with everything that its robots share: the cameras' files, the robot's model, and what a request holds."""

import logging
from dataclasses import asdict, replace
from typing import Any

from anyview.calibration.tracker import Tracker
from anyview.control.completion import Completion
from anyview.control.drive import LAST_ACTION
from anyview.control.recovered import RecoveredRig
from anyview.control.supervisor import Rig
from anyview.episode import keys
from anyview.episode.robot import Robot
from anyview.errors import AnyviewError, require_range
from anyview.importers.robots import read_robot
from anyview.policies.runner import Policy
from anyview.serving.contract import Field
from anyview.serving.optics import settled_files
from anyview.serving.settings import LiveSettings
from anyview.serving.trained import drive_of, fixed_cameras, names_of, rig_with_files, trained_views
from anyview.serving.wire import PROTOCOL_VERSION
from anyview.store.dataset import Dataset

log = logging.getLogger(__name__)

_POSE = "a rigid transform in metres"


class Station:
    def __init__(self, policy: Policy, settings: LiveSettings | None = None) -> None:
        self.settings = settings or LiveSettings()
        if self.settings.compile:
            policy.compile()
        config, settings = policy.config, self.settings
        dataset = None if settings.dataset is None else Dataset(settings.dataset)
        self.files = settled_files(settings, list(config.cameras))
        fixed = fixed_cameras(config, dataset, self.files, settings)
        robot = _robot(settings, dataset, policy.rig)
        self.policy = policy = policy.with_rig(rig_with_files(policy.rig, self.files, robot), settings.check_cameras)
        unmeasured = [*config.geometry.without_depth, *(() if policy.rig is None else policy.rig.estimated)]
        with_depth = [name for name in fixed if name not in unmeasured]
        if (settings.self_calibrate or settings.restore_view) and not with_depth:
            raise AnyviewError("Tracking and restoring need a fixed camera that measures depth. This policy has none.")
        restored = with_depth * settings.restore_view
        self.rig = Rig(
            steps=config.n_action_steps,
            fixed=tuple(fixed),
            tracked=tuple(with_depth * settings.self_calibrate),
            robot=robot,
            drive=drive_of(config, dataset, settings) if settings.self_calibrate else None,
            calibration_move=settings.calibration_move,
            strict=settings.strict,
            restored=trained_views(config, restored, dataset, settings.trained_camera, settings),
        )
        self._names = names_of(dataset, keys.ACTION)
        self._require_sound_rig()
        self.fields = self._fields()

    def new_completion(self) -> Completion | None:
        """What adds the checkpoint's recovered rig to one robot's observations, if it has one."""
        policy, checks = self.policy, self.settings.check_cameras
        reads = [*policy.config.observation_keys, *map(keys.extrinsics, self.rig.restored)]
        if policy.rig is None:
            return None
        return Completion(policy.rig, reads, policy.depth_source, self.rig.tracked, checks)

    def describe(self) -> dict[str, Any]:
        """The server's first message."""
        config, drive = self.policy.config, self.rig.drive
        spec = config.action_spec if drive is None else drive.spec
        action = {"shape": [self.rig.steps, *self.fields[LAST_ACTION].shape], "names": self._names or None}
        return {
            "format_version": PROTOCOL_VERSION,
            "policy": config.policy,
            "geometry": config.geometry.kind,
            "observation": {key: field.describe() for key, field in self.fields.items()},
            "history": self.policy.history,
            "action": action | {"unit": "the dataset's"} | ({} if spec is None else asdict(spec)),
            "tracked": list(self.rig.tracked),
            "restored": list(self.rig.restored),
            "calibration_move": self.rig.calibration_move,
        }

    def _require_sound_rig(self) -> None:
        rig = self.rig
        if rig.drive is None:
            return
        if rig.robot is None:
            raise AnyviewError("--self-calibrate needs the robot's model. Give --robot, or a --dataset that holds one.")
        Tracker(rig.robot, "")  # Refuses a model without shapes, and samples them before the first request.
        arm, most = len(rig.drive.arm), len(rig.robot.joints)
        if rig.calibration_move and (arm != 6 if rig.drive.spec.space.startswith("ee") else arm > most):
            raise AnyviewError(
                f"The calibration movement drives one arm by a shift and a rotation vector, or by up to {most} joints, "
                f"but this {rig.drive.spec.space} action has {arm} entries besides the gripper's."
            )

    def _fields(self) -> dict[str, Field]:
        config, rig = self.policy.config, self.rig
        fields = {
            keys.EE_POSE: Field("numbers", (4, 4), f"base_from_ee, {_POSE}"),
            keys.TASK: Field("text", (), "the instruction"),
            LAST_ACTION: Field("numbers", config.output_features[keys.ACTION].shape, "the last command that was run"),
        }
        if config.robot_state_feature is not None:
            fields[keys.STATE] = Field("numbers", config.robot_state_feature.shape, "the dataset's")
        if rig.robot is not None:
            order = ", ".join(joint.name for joint in rig.robot.joints)
            fields[keys.JOINT_POSITIONS] = Field("numbers", (len(rig.robot.joints),), f"radians or metres, for {order}")
        required = {*self.policy.required_keys, *[keys.TASK] * config.reads_task}
        optional = {LAST_ACTION, keys.JOINT_POSITIONS, keys.EE_POSE, *map(keys.extrinsics, rig.fixed)}
        optional |= set(self.policy.optional_keys)
        if rig.drive is not None:
            required |= {
                keys.JOINT_POSITIONS,
                *[keys.EE_POSE] * (rig.drive.spec.frame == "ee" and rig.calibration_move),
            }
        for name, size in config.cameras.items():
            fields |= {
                keys.rgb(name): Field("colour", (*size, 3), "RGB from 0 to 255, or floats from 0 to 1"),
                keys.depth(name): Field("depth", size, "z-depth: floats in metres or integers in mm, 0 for none"),
                keys.intrinsics(name): Field("numbers", (3, 3), "OpenCV's, in pixels of the picture that is sent"),
                keys.extrinsics(name): Field("numbers", (4, 4), f"base_from_camera with OpenCV's axes, {_POSE}"),
            }
            if name in rig.tracked or name in rig.restored:
                required |= {keys.depth(name), keys.intrinsics(name), keys.extrinsics(name)}
            if name in rig.tracked:
                required.remove(keys.extrinsics(name))
            if (file := self.files.get(name)) is not None:
                required |= {keys.EE_POSE} if file.poses and file.mount == "wrist" else set()
                for key in [keys.intrinsics(name)] * (file.lens is not None) + [keys.extrinsics(name)] * len(
                    file.poses
                ):
                    del fields[key]
        return {key: replace(x, required=key in required) for key, x in fields.items() if key in required | optional}


def _robot(settings: LiveSettings, dataset: Dataset | None, rig: RecoveredRig | None) -> Robot | None:
    if rig is not None and rig.calibration.robot is not None:
        if settings.robot:
            log.info("The checkpoint holds the robot that it was calibrated with, so --robot is not used.")
        return rig.calibration.robot
    robot = read_robot(settings.robot) if settings.robot else None if dataset is None else dataset.notes.robot
    if robot is None:
        return None
    stored = None if dataset is None else dataset.columns.get(keys.JOINT_POSITIONS)
    count = settings.joints or (len(robot.joints) if stored is None else stored.shape[1])
    require_range("The number of joints", count, 1, len(robot.joints))
    return robot.first_joints(count)
