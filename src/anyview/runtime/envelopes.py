"""A policy's envelope, from its training data or else from its statistics."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from lerobot.configs import PolicyFeature
from lerobot.processor import (
    AbsoluteActionsProcessorStep,
    AddBatchDimensionProcessorStep,
    ComplementaryDataProcessorStep,
    DeviceProcessorStep,
    NormalizerProcessorStep,
    ProcessorStep,
    RelativeActionsProcessorStep,
    RenameObservationsProcessorStep,
    TokenizerProcessorStep,
    UnnormalizerProcessorStep,
)

from anyview.calibration.glance import Glance
from anyview.cameras.lens import resize
from anyview.episode import keys
from anyview.episode.actions import ActionSpec
from anyview.episode.sampling import evenly
from anyview.policies.config import HostConfig
from anyview.robots.model import Robot
from anyview.runtime.movement import routes_of
from anyview.runtime.safety.demonstrated import Demonstrations, demonstrated_limits, limits_from_statistics
from anyview.runtime.safety.envelope import Envelope
from anyview.runtime.safety.guard import in_steps
from anyview.runtime.safety.limits import Limits
from anyview.runtime.safety.outlook import Shot, outlook_of
from anyview.store.catalogue import names_in
from anyview.store.dataset import Dataset
from anyview.store.mixture import Mixture

_EPISODES, _FRAMES, _FIRST_FRAMES = 16, 5, (3, 8)
_PASSING = (  # These change neither the state on its way in nor an action on its way out.
    AddBatchDimensionProcessorStep,
    ComplementaryDataProcessorStep,
    DeviceProcessorStep,
    RelativeActionsProcessorStep,
    RenameObservationsProcessorStep,
    TokenizerProcessorStep,
)


def envelope_of(
    dataset: Dataset, config: HostConfig, robot: Robot | None, spec: ActionSpec | None, depths: Collection[str]
) -> Envelope:
    """Make an envelope from all of the dataset's numbers and a sample of its pictures.

    `depths` are the cameras that measure depth.
    """
    names = {key: names_in(dataset.features.get(key, {})) for key in (keys.ACTION, keys.STATE)}
    names = {key: x for key, x in names.items() if key in dataset.columns and len(x) == dataset.columns[key].shape[1]}
    joints = dataset.columns.get(keys.JOINT_POSITIONS)
    robot = None if robot is None or joints is None or joints.shape[1] != len(robot.joints) else robot
    shown = Demonstrations(dataset.columns, dataset.bounds, dataset.fps, spec, names, robot)
    limits, parts = demonstrated_limits(shown), dataset.parts if isinstance(dataset, Mixture) else [dataset]
    episodes = [(part, x) for part in parts for x in range(len(part))]
    outlooks = {}
    for name, size in config.cameras.items():
        shots = [_shots(*episodes[i], name, size, limits, name in depths) for i in evenly(len(episodes), _EPISODES)]
        outlooks[name] = outlook_of(shots, dataset.mounts[name] == "static")
    limits = replace(limits, hand=None if dataset.notes.robot is None else dataset.notes.robot.end_effector)
    return Envelope(limits, outlooks, routes_of(shown), robot)


def envelope_from_statistics(
    config: HostConfig, before: Sequence[ProcessorStep], after: Sequence[ProcessorStep], spec: ActionSpec | None
) -> Envelope:
    """Make an envelope from a checkpoint's processors. Statistics count only if no step changes what they describe."""
    state = _statistics(before, NormalizerProcessorStep, keys.STATE, config.robot_state_feature)
    action = _statistics(after[::-1], UnnormalizerProcessorStep, keys.ACTION, config.action_feature)
    size, names = config.output_features[keys.ACTION].shape[0], getattr(config, "action_feature_names", None) or ()
    if any(isinstance(x, AbsoluteActionsProcessorStep) and x.enabled for x in after):  # The model's add to the state.
        action = {name: x for name, x in state.items() if len(x) == size}
    statistics = {keys.STATE: state, keys.ACTION: action}
    return Envelope(limits_from_statistics(size, statistics, spec, names if len(names) == size else ()))


def _statistics(
    steps: Sequence[Any], normaliser: type, key: str, feature: PolicyFeature | None
) -> dict[str, np.ndarray]:
    """`steps` begin at the robot's end."""
    step: Any = next((x for x in steps if not isinstance(x, _PASSING) and getattr(x, "enabled", True)), None)
    if type(step) is not normaliser or feature is None:
        return {}
    own = (vars(step)["stats"] or {}).get(key, {})
    arrays = {name: torch.as_tensor(x).double().cpu().numpy() for name, x in own.items()}
    return {name: x for name, x in arrays.items() if x.shape == tuple(feature.shape) and np.isfinite(x).all()}


def _shots(
    dataset: Dataset, episode: int, camera: str, size: tuple[int, int], limits: Limits, with_depth: bool
) -> Sequence[Shot]:
    length, shots = dataset.length(episode), []
    frames = sorted({*evenly(length, _FRAMES), *(x for x in _FIRST_FRAMES if x < length)})
    pictures = dataset.images(keys.rgb(camera), episode, frames)
    depths = dataset.images(keys.depth(camera), episode, frames) if with_depth else [None] * len(frames)
    for frame, rgb, depth in zip(frames, pictures, depths, strict=True):
        numbers = {key: x[dataset.bounds[episode] + frame] for key, x in dataset.columns.items()}
        pose = numbers.get(keys.extrinsics(camera))
        usable = pose is not None and pose.shape == (4, 4) and np.isfinite(pose).all()
        shots.append(Shot(Glance(resize(rgb, size)), in_steps(limits, numbers), depth, pose if usable else None))
    return shots
