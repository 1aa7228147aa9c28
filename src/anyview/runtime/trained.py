"""What a checkpoint does not say of its training, from the dataset and the user."""

from collections.abc import Mapping
from dataclasses import replace

import cv2
import numpy as np

from anyview.calibration.methods.colour.camera import parameters_of
from anyview.calibration.methods.colour.contours import draw
from anyview.calibration.recovery.dataset import PreparedDataset
from anyview.calibration.recovery.looks import sampled_images
from anyview.calibration.recovery.rig import RecoveredRig
from anyview.cameras.calibration import Calibration, Estimate
from anyview.cameras.camera import CameraCalibration
from anyview.cameras.files import mounts_with, offsets_with, settled_files
from anyview.cameras.lens import Lens, resize
from anyview.cameras.settings import Reading, SourceSettings
from anyview.episode import keys
from anyview.episode.actions import ActionFrame, ActionSpec
from anyview.episode.sampling import evenly
from anyview.episode.validation import require_camera_poses
from anyview.errors import AnyviewError
from anyview.geometry.poses import apart
from anyview.policies.config import HostConfig
from anyview.robots.kinematics import link_poses
from anyview.robots.mesh import robot_mesh
from anyview.robots.model import Robot
from anyview.robots.motors import grippers_among
from anyview.runtime.envelopes import envelope_of
from anyview.runtime.policy import Policy
from anyview.runtime.restore import TrainedView
from anyview.runtime.safety.demonstrated import USUAL_RATE
from anyview.runtime.safety.envelope import Envelope
from anyview.runtime.safety.limits import Limits
from anyview.runtime.settings import LiveSettings
from anyview.runtime.stored_pose import StoredPose
from anyview.store.dataset import Dataset

_BACKGROUND_EPISODES, _BACKGROUND_FRAMES = 16, 3
_ONE_PLACE = 0.08, np.radians(15)  # A tripod that was nudged between recordings still has one view.


def fixed_cameras(
    config: HostConfig, dataset: Dataset | None, files: Mapping[str, CameraCalibration], settings: SourceSettings
) -> list[str]:
    known = ({} if dataset is None else dataset.notes.mounts) | config.mounts
    mounts = mounts_with({name: known.get(name, "static") for name in config.cameras}, files, settings)
    return [name for name, mount in mounts.items() if mount == "static"]


def rig_with_files(
    rig: RecoveredRig | None, files: Mapping[str, CameraCalibration], robot: Robot | None
) -> RecoveredRig | None:
    """A file's poses hold with its own joint zeros and depth scale, which replace those from training."""
    offsets = offsets_with(files, robot)
    if rig is None:
        if robot is None or offsets is None or not offsets.values.any():
            return None
        rig = RecoveredRig(Calibration(robot=robot), "", hand=robot.end_effector)
    own, scaled = rig.calibration, [name for name, file in files.items() if file.depth_scale != 1]
    cameras = {name: replace(x, depth_scale=None) if name in scaled else x for name, x in own.cameras.items()}
    return replace(rig, calibration=replace(own, cameras=cameras, joint_offsets=offsets or own.joint_offsets))


def trained_views(
    config: HostConfig, cameras: list[str], dataset: Dataset | None, files: tuple[str, ...], reading: Reading
) -> dict[str, TrainedView]:
    options = SourceSettings(calibration=files, axes=reading.axes, direction=reading.direction, mount="static")
    given, views = settled_files(options, cameras), {}
    for name in cameras:
        size, file = config.cameras[name], given.get(name, CameraCalibration())
        if dataset is not None and name not in dataset.mounts:
            raise AnyviewError(f"{dataset.root} has no camera {name!r}. Name the policy's own training data.")
        lens = file.lens or _stored_lens(dataset, name)
        pose = next(iter(file.poses.values()), None) if file.poses else _stored_pose(dataset, name)
        if lens is None or pose is None:
            raise AnyviewError(
                f"--restore-view needs the {'intrinsics' if lens is None else 'pose'} of camera {name!r} in training. "
                f"Give a --dataset that has them, or calibration files as --trained-camera {name}=FILE."
            )
        background = None if dataset is None else _background(dataset, name, size)
        views[name] = TrainedView(lens.at_size(size).intrinsics, pose, size, background)
    return views


def webcam_view(config: HostConfig, dataset: PreparedDataset, camera: str, raw: bool) -> TrainedView:
    """Return the view of a camera without depth. `raw` says that the policy learned from pictures with distortion."""
    size, lens, pose = config.cameras[camera], _stored_lens(dataset, camera), _stored_pose(dataset, camera)
    robot = dataset.calibration.robot
    assert lens is not None and pose is not None and robot is not None
    if raw and camera in dataset.rig.posed:
        lens = StoredPose(dataset.rig, camera).latest.lens or lens
    lens, pictures, hidden = lens.at_size(size), [], []
    parameters, mesh = parameters_of(Estimate(pose, lens=lens)), robot_mesh(robot)
    for episode, frame, image in sampled_images(dataset, camera):
        rgb = dataset.source.stored.images(keys.rgb(camera), episode, [frame])[0] if lens.distorts else image.rgb
        links = np.linalg.inv(image.base_from_camera) @ link_poses(robot, image.joint_positions)
        on_arm = (draw(mesh, links, parameters, size)[1] >= 0).view(np.uint8)
        pictures.append(resize(rgb, size))
        hidden.append(cv2.dilate(on_arm, np.ones((1 + size[1] // 80,) * 2, np.uint8)).view(bool))
    return TrainedView(
        lens.intrinsics, pose, size, _median(pictures, hidden), lens.distortion if lens.distorts else None
    )


def _median(pictures: list[np.ndarray], hidden: list[np.ndarray]) -> np.ndarray:
    """Each pixel's median over the pictures in which it is not hidden."""
    masks = np.array(hidden)[..., None]
    ranked, counts = np.sort(np.where(masks, 255, np.array(pictures)), axis=0), (~masks).sum(0)
    median = np.take_along_axis(ranked, counts[None] // 2, axis=0)[0]
    return cv2.inpaint(median, (counts[..., 0] == 0).view(np.uint8), 3, cv2.INPAINT_TELEA)


def _stored_lens(dataset: Dataset | None, camera: str) -> Lens | None:
    if dataset is None or keys.intrinsics(camera) not in dataset.columns:
        return None
    height, width = dataset.images(keys.rgb(camera), 0, [0]).shape[1:3]
    return Lens(np.median(dataset.columns[keys.intrinsics(camera)], axis=0).reshape(3, 3), (height, width))


def _stored_pose(dataset: Dataset | None, camera: str) -> np.ndarray | None:
    if dataset is None or keys.extrinsics(camera) not in dataset.columns:
        return None
    poses = dataset.columns[keys.extrinsics(camera)][dataset.trusted_rows([camera])].astype(float)
    if not len(poses):
        return None
    require_camera_poses(camera, poses)
    middle = poses[np.abs(poses - np.median(poses, axis=0)).sum((1, 2)).argmin()]
    if np.less(np.transpose(apart(poses, middle, np.zeros(3))), _ONE_PLACE).all(1).mean() < 0.8:
        raise AnyviewError(
            f"Camera {camera!r} stands in many places in {dataset.root}, so there is no one view to restore. "
            f"Choose one, as --trained-camera {camera}=FILE."
        )
    return middle


def _background(dataset: Dataset, camera: str, size: tuple[int, int]) -> np.ndarray:
    """The median picture, which leaves out whatever moves."""
    episodes = evenly(len(dataset), _BACKGROUND_EPISODES)
    frames = [dataset.images(keys.rgb(camera), x, evenly(dataset.length(x), _BACKGROUND_FRAMES)) for x in episodes]
    if frames[0].shape[1:3] != size:
        raise AnyviewError(f"Camera {camera!r} is not of the policy's size, {size}, in {dataset.root}.")
    return np.median(np.concatenate(frames), axis=0).astype(np.uint8)


def envelope_for(policy: Policy, dataset: Dataset | None, robot: Robot | None, settings: LiveSettings) -> Envelope:
    """The checkpoint's own, or else one from the training dataset, or else one from the checkpoint's statistics."""
    config = policy.config
    size, stated = config.output_features[keys.ACTION].shape[0], config.action_spec
    if dataset is not None:
        if dataset.columns.get(keys.ACTION, np.empty((0, 0))).shape[1:] != (size,):
            raise AnyviewError(f"{dataset.root} has no actions of {size} entries. Name the policy's own training data.")
        stated = stated or dataset.notes.action_spec

    def build(spec: ActionSpec | None) -> Envelope:
        if dataset is None or not set(config.cameras) <= set(dataset.mounts):
            return policy.statistical_envelope(spec)
        shown = envelope_of(dataset, config, robot, spec, list(filter(dataset.has_depth, config.cameras)))
        # The dataset may be only a few episodes of the rig, and the statistics are of all that the policy learned from.
        own, learned = shown.limits, policy.statistical_envelope(shown.limits.drive.spec).limits
        action, state = (
            own.action.joined(learned.action),
            None if own.state is None else own.state.joined(learned.state),
        )
        if own.reach is not None and not own.drive.relative:
            action = replace(action, low=action.low.clip(min=own.reach.low), high=action.high.clip(max=own.reach.high))
        return replace(shown, limits=replace(own, action=action, state=state))

    envelope = policy.envelope or build(stated)
    limits = envelope.limits
    if (spec := _spec_with(settings, stated, limits)) == limits.drive.spec:
        return envelope
    if policy.envelope is None:
        return build(spec)
    drive = replace(limits.drive, spec=spec)
    action = replace(limits.action, step=np.full(size, np.inf)) if drive.relative else limits.action
    return replace(envelope, limits=replace(limits, drive=drive, action=action))


def _spec_with(settings: LiveSettings, stated: ActionSpec | None, limits: Limits) -> ActionSpec | None:
    """What --actions and --gripper make of the action space."""
    spec, size = limits.drive.spec, limits.drive.size
    if stated is not None and settings.actions not in (None, stated.space):
        raise AnyviewError(f"--actions is {settings.actions}, but the policy was trained on {stated.space}.")
    if stated is None and settings.actions is not None:
        named = grippers_among(limits.action.names)
        if settings.gripper is None and not named:
            raise AnyviewError("Nothing says which entries of an action drive a gripper. Give --gripper.")
        frame: ActionFrame = "base" if settings.actions.startswith("ee") else "joints"
        spec = ActionSpec(settings.actions, frame, limits.rate or USUAL_RATE, named)
    if spec is None or settings.gripper is None:
        return spec
    if not set(settings.gripper) <= set(range(size)):
        raise AnyviewError(f"--gripper is {list(settings.gripper)}, but an action's entries are 0 to {size - 1}.")
    return replace(spec, gripper=settings.gripper)
