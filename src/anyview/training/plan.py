"""From a dataset and the user's settings to a policy's configuration and its checked frames."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from lerobot.configs import FeatureType, PolicyFeature

from anyview.encoders.geometries import GeometryConfig
from anyview.episode import keys
from anyview.episode.observation import as_batch, view_of
from anyview.errors import AnyviewError
from anyview.geometry.canonical import VirtualCamera, find_workspace
from anyview.policies.host import HostConfig
from anyview.policies.hosts import host_config
from anyview.store.dataset import Dataset
from anyview.store.frames import Frames
from anyview.training.batches import Batch, grasp_points
from anyview.training.preflight import choose_cameras, require_columns, require_depth
from anyview.training.settings import TrainSettings

log = logging.getLogger(__name__)

_WORKSPACE_FRAMES = 16


@dataclass(frozen=True, eq=False)
class Plan:
    config: HostConfig
    frames: Frames
    labels: Batch
    """Targets besides the action, with a row a frame."""


def make_plan(dataset: Dataset, settings: TrainSettings, options: Mapping[str, Any], device: str, cache: bool) -> Plan:
    cameras = choose_cameras(dataset, settings.cameras)
    geometry = GeometryConfig(settings.geometry, settings.origin)
    if settings.origin == "base":
        geometry = GeometryConfig(settings.geometry, "base", [VirtualCamera(follow_gripper=False)])
    geometry = options.get("geometry", geometry)
    needed = geometry.keys(cameras) + [keys.STATE] * (keys.STATE in dataset.columns)
    require_columns(dataset, cameras, [*needed, keys.ACTION])

    labels = {}
    if settings.aux_loss != "off":
        for_aux = GeometryConfig("rays").keys(cameras)
        try:
            labels = {keys.GRASP_POINT: _aux_label(dataset, cameras, for_aux)}
            needed = list(dict.fromkeys(needed + for_aux))
        except AnyviewError as error:
            if settings.aux_loss == "on":
                raise AnyviewError(f"--aux-loss on cannot be used here. {error}") from error
            log.info("The auxiliary loss is off, since it needs calibration, the gripper's pose and a grasp.")

    frames = Frames(dataset, needed, cache)
    require_depth(frames, cameras)
    if settings.geometry == "canonical" and settings.origin == "base" and "geometry" not in options:
        geometry = GeometryConfig("canonical", "base", [_over_workspace(frames, cameras)])

    inputs = {
        keys.rgb(camera): PolicyFeature(FeatureType.VISUAL, (3, *dataset.streams[keys.rgb(camera)].size))
        for camera in cameras
    }
    if keys.STATE in needed:
        inputs[keys.STATE] = PolicyFeature(FeatureType.STATE, dataset.columns[keys.STATE].shape[1:])
    fields = {
        "input_features": inputs,
        "output_features": {keys.ACTION: PolicyFeature(FeatureType.ACTION, dataset.columns[keys.ACTION].shape[1:])},
        "geometry": geometry,
        "crop": settings.crop,
        "mounts": {camera: dataset.mounts[camera] for camera in cameras},
        "action_spec": dataset.notes.action_spec,
        "schedule_steps": settings.steps,
        "device": device,
    }
    if not labels:
        fields["aux_weight"] = 0.0
    return Plan(host_config(settings.policy, settings.size, **(fields | dict(options))), frames, labels)


def _aux_label(dataset: Dataset, cameras: list[str], needed: list[str]) -> np.ndarray:
    require_columns(dataset, cameras, needed)
    if (points := grasp_points(dataset)) is None:
        raise AnyviewError("No gripper in the actions switches between two commands, so there is no grasp to point at.")
    return points


def _over_workspace(frames: Frames, cameras: list[str]) -> VirtualCamera:
    batch = as_batch(frames.read(np.linspace(0, frames.dataset.frame_count - 1, _WORKSPACE_FRAMES, dtype=int)))
    centre, width = find_workspace([view_of(batch, camera) for camera in cameras])
    return VirtualCamera(width=width, pixels=64, follow_gripper=False, target=centre)
