"""What a checkpoint does not say of its training, from the dataset and the user."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from anyview.calibration.lens import Lens
from anyview.calibration.result import Calibration
from anyview.calibration.sanity import require_camera_poses
from anyview.calibration.settings import Reading, SourceSettings
from anyview.calibration.twists import apart
from anyview.control.drive import Drive, Gauge
from anyview.control.recovered import RecoveredRig
from anyview.control.restore import TrainedView
from anyview.episode import keys
from anyview.episode.actions import ActionSpec
from anyview.episode.robot import Robot
from anyview.episode.sampling import evenly
from anyview.errors import AnyviewError
from anyview.importers.given import Given, mounts_with, offsets_with
from anyview.policies.config import HostConfig
from anyview.serving.optics import settled_files
from anyview.serving.settings import LiveSettings
from anyview.store.dataset import Dataset

_BACKGROUND_EPISODES, _BACKGROUND_FRAMES = 16, 3
_ONE_PLACE = 0.03, np.radians(3)
_READINGS = 32
_USUAL_RATE = 30.0


def fixed_cameras(
    config: HostConfig, dataset: Dataset | None, files: Mapping[str, Given], settings: SourceSettings
) -> list[str]:
    known = ({} if dataset is None else dataset.notes.mounts) | config.mounts
    mounts = mounts_with({name: known.get(name, "static") for name in config.cameras}, files, settings)
    return [name for name, mount in mounts.items() if mount == "static"]


def rig_with_files(rig: RecoveredRig | None, files: Mapping[str, Given], robot: Robot | None) -> RecoveredRig | None:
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
        size, file = config.cameras[name], given.get(name, Given())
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


def drive_of(config: HostConfig, dataset: Dataset | None, settings: LiveSettings) -> Drive:
    """How to hold this policy's arm still."""
    size, names = config.output_features[keys.ACTION].shape[0], names_of(dataset, keys.ACTION)
    gauges = {
        entry: Gauge(key, names_of(dataset, key).index(name))
        for key in (keys.JOINT_POSITIONS, keys.STATE)
        for entry, name in enumerate(names)
        if name in names_of(dataset, key)
    }
    if dataset is not None and dataset.columns.get(keys.ACTION, np.empty((0, 0))).shape[1:] != (size,):
        raise AnyviewError(f"{dataset.root} has no actions of {size} entries. Name the policy's own training data.")
    spec = config.action_spec or (None if dataset is None else dataset.notes.action_spec)
    if spec is None:
        # LeRobot's own arms are told where each motor should be, under the name by which they report where it is.
        motors = len(gauges) == size and all(name.endswith(".pos") for name in names)
        space = settings.actions or ("joint_absolute" if motors else None)
        named = tuple(entry for entry, name in enumerate(names) if "gripper" in name.lower())
        if space is None or (settings.gripper is None and not named):
            raise AnyviewError(
                "To hold the arm still, anyview must know what an action means, and this checkpoint does not say. "
                "Give its --dataset, or --actions and --gripper."
            )
        frame = "base" if space.startswith("ee") else "joints"
        spec = ActionSpec(space, frame, _USUAL_RATE if dataset is None else dataset.fps, named)  # type: ignore[arg-type]
    if settings.actions not in (None, spec.space):
        raise AnyviewError(f"--actions is {settings.actions}, but the policy was trained on {spec.space}.")
    spec = spec if settings.gripper is None else replace(spec, gripper=settings.gripper)
    if not set(spec.gripper) <= set(range(size)):
        raise AnyviewError(f"--gripper is {list(spec.gripper)}, but an action's entries are 0 to {size - 1}.")
    if dataset is not None and keys.STATE in dataset.columns:
        gauges |= {entry: _grip_gauge(dataset, entry) for entry in spec.gripper}
    return Drive(spec, size, gauges)


def names_of(dataset: Dataset | None, key: str) -> list[str]:
    names = None if dataset is None else dataset.features.get(key, {}).get("names")
    return [str(name) for name in (next(iter(names.values())) if isinstance(names, dict) else names or [])]


def _grip_gauge(dataset: Dataset, entry: int) -> Gauge:
    """The entry of the state that follows the gripper's command best, and the command that led to each reading."""
    rows = np.setdiff1d(np.arange(dataset.frame_count), dataset.bounds)
    state, commands = dataset.columns[keys.STATE][rows], dataset.columns[keys.ACTION][rows - 1, entry]
    scores = np.abs((commands - commands.mean()) @ (state - state.mean(0))) / (state.std(0) + 1e-9)
    named = [i for i, x in enumerate(names_of(dataset, keys.STATE)) if any(w in x for w in ("grip", "open", "finger"))]
    readings = state[:, (index := int(max(named or range(len(scores)), key=scores.__getitem__)))]
    bins = np.digitize(readings, np.linspace(readings.min(), readings.max(), _READINGS))
    table = [[np.quantile(x[bins == i], 0.5, method="lower") for i in np.unique(bins)] for x in (readings, commands)]
    return Gauge(keys.STATE, index, np.array(table))
