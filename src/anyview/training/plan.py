"""From a dataset and the user's settings to a policy's configuration and its checked frames."""

import logging
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from lerobot.configs import FeatureType, PolicyFeature

from anyview.calibration.recovery.dataset import PreparedDataset
from anyview.encoders.defaults import scale_for
from anyview.encoders.geometries import GeometryConfig
from anyview.episode import keys
from anyview.episode.batch import as_batch, view_of
from anyview.episode.sampling import evenly
from anyview.errors import AnyviewError, require_choice
from anyview.geometry.canonical import VirtualCamera, find_workspace
from anyview.policies.config import AUX_WEIGHT, HostConfig
from anyview.policies.hosts import HOSTS, build_config, fields_of, read_config
from anyview.store.dataset import Dataset
from anyview.store.frames import Frames
from anyview.store.mixture import MixedFrames, Mixture
from anyview.training.batches import ALONE, Batch, Share, split_rows
from anyview.training.grasps import grasp_points
from anyview.training.preflight import choose_cameras, naming, require_columns, require_depth
from anyview.training.recipe import choose_recipe
from anyview.training.settings import TrainSettings

log = logging.getLogger(__name__)

_WORKSPACE_FRAMES = 16
_GEOMETRY_SETTINGS = ("origin", "encoder", "ray_depth", "correction", "per_layer", "gripper_head")
_FIXED_TO_BASE = VirtualCamera(follow_gripper=False)  # Until the depth says where the workspace is.


@dataclass(frozen=True, eq=False)
class Plan:
    config: HostConfig
    size: str | None
    steps: int
    frames: Frames
    rows: np.ndarray
    """The frames to train on."""
    held_rows: np.ndarray
    left_out: list[int]
    """Episodes whose calibration is not trusted."""
    labels: Batch
    """Targets besides the action, with a row a frame."""
    reason: str | None
    """Why this geometry, if the user left it open."""


def make_plan(
    dataset: Dataset,
    settings: TrainSettings,
    options: Mapping[str, Any],
    device: str,
    cache: bool,
    share: Share = ALONE,
) -> Plan:
    host, size, fields = _starting_point(settings, device)
    steps = settings.steps or host.sizes[size or "full"]["steps"]
    fields.pop("steps", None)
    cameras = choose_cameras(dataset, settings.cameras)
    if settings.start_from is not None:  # A model knows its cameras by their order.
        known = keys.cameras_in(fields["input_features"])
        cameras.sort(key=lambda name: known.index(name) if name in known and not settings.cameras else len(known))

    reason = None
    before = fields.get("geometry")
    if settings.geometry is None and "geometry" not in options and (before is None or before.kind == "rgb"):
        settings, reason = _by_recipe(dataset, settings, host, cameras)
    geometry = options.get("geometry") or _geometry(dataset, settings, before)
    geometry = _for_arms(geometry, dataset, trained=before is not None and before.kind != "rgb")
    host.require_geometry(geometry.kind)
    with_depth = [camera for camera in cameras if camera not in geometry.without_depth]
    needed = geometry.keys(cameras)
    if keys.STATE in dataset.columns:
        needed.append(keys.STATE)
    if host.needs_gripper and geometry.hand_key not in needed:
        needed.append(geometry.hand_key)
    _each_part(dataset, lambda part, _: require_columns(part, cameras, [*needed, keys.ACTION]))
    labels: Batch = {}
    if hasattr(host, "aux_weight"):
        usual = options.get("aux_weight", host.aux_weight)
        aux_loss = "off" if settings.aux_loss == "auto" and not usual else settings.aux_loss
        labels, for_aux = _aux_labels(dataset, with_depth, aux_loss, geometry.arms)
        needed = list(dict.fromkeys(needed + for_aux))
        fields["aux_weight"] = AUX_WEIGHT if labels else 0.0
    elif settings.aux_loss == "on":
        raise AnyviewError("Only the policies compact and act have an auxiliary loss.")

    inputs = {keys.rgb(x): PolicyFeature(FeatureType.VISUAL, (3, *dataset.streams[keys.rgb(x)].size)) for x in cameras}
    if keys.STATE in needed:
        inputs[keys.STATE] = PolicyFeature(FeatureType.STATE, dataset.columns[keys.STATE].shape[1:])
    fields |= {
        "input_features": inputs,
        "output_features": {keys.ACTION: PolicyFeature(FeatureType.ACTION, dataset.columns[keys.ACTION].shape[1:])},
        "geometry": geometry,
        "crop": settings.crop,
        "lora_rank": settings.lora or fields.get("lora_rank", 0),
        "mounts": {camera: dataset.mounts[camera] for camera in cameras},
        "action_spec": dataset.notes.action_spec,
        "device": device,
    }
    if settings.start_from is None:
        fields = host.defaults_for(dataset, options) | fields
    elif fields.get("anchors"):  # They are in a dataset's normalised units.
        fields["anchors"] = host.defaults_for(dataset, options)["anchors"]
    if hasattr(host, "action_feature_names"):
        fields["action_feature_names"] = dataset.features[keys.ACTION].get("names")
    config = build_config(host, fields, options)
    left_out = dataset.untrusted(x for x in cameras if keys.extrinsics(x) in needed)
    if len(left_out) == len(dataset):
        raise AnyviewError(f"`calibrate` trusted no episode of {dataset.root}. Leave that camera out with --cameras.")
    if left_out:
        log.warning(
            "Leaving out %d episodes whose calibration is not trusted: %s", len(left_out), reprlib.repr(left_out)
        )
    drop_last = getattr(config, "drop_n_last_frames", 0)
    rows, held_rows = split_rows(dataset, settings.held_out, settings.seed, drop_last, left_out)
    shard = range(len(dataset)) if share.processes == 1 else share.episodes(dataset, rows)
    parts = _each_part(
        dataset, lambda part, first: require_depth(Frames(part, needed, cache, _within(shard, first, part)), cameras)
    )
    frames = MixedFrames(dataset, parts) if isinstance(dataset, Mixture) else parts[0]
    labels |= config.adopt(dataset)
    if geometry.virtual_cameras == [_FIXED_TO_BASE]:
        centre, width = _workspace(frames, with_depth)
        view = VirtualCamera(
            width=width, pixels=2 * config.canonical_views()[0].pixels, follow_gripper=False, target=centre
        )
        config.geometry = replace(geometry, virtual_cameras=[view])
    return Plan(config, size, steps, frames, rows, held_rows, left_out, labels, reason)


def _each_part[R](dataset: Dataset, job: Callable[[Dataset, int], R]) -> list[R]:
    """`job` gets each dataset with the number of its first episode. An error in one of several names it."""
    if not isinstance(dataset, Mixture):
        return [job(dataset, 0)]
    results = []
    for part, first in zip(dataset.parts, dataset.firsts, strict=True):
        with naming(part):
            results.append(job(part, first))
    return results


def _within(episodes: range, first: int, part: Dataset) -> range:
    start = min(max(episodes.start - first, 0), len(part))
    return range(start, min(max(episodes.stop - first, start), len(part)))


def _by_recipe(
    dataset: Dataset, settings: TrainSettings, host: type[HostConfig], cameras: list[str]
) -> tuple[TrainSettings, str]:
    recipe = choose_recipe(dataset, cameras, host.geometries)
    level = logging.WARNING if recipe.geometry == "rgb" else logging.INFO
    log.log(level, "The geometry is %s. %s", recipe.geometry, recipe.reason)
    chosen = replace(
        settings,
        geometry=recipe.geometry,
        origin="base" if settings.origin == "base" else recipe.origin,
        without_depth=settings.without_depth or ",".join(recipe.without_depth) or None,
    )
    return chosen, recipe.reason


def _starting_point(settings: TrainSettings, device: str) -> tuple[type[HostConfig], str | None, dict[str, Any]]:
    """The host, its size, and the fields that the size or the checkpoint sets."""
    if settings.start_from is None:
        policy = settings.policy or "compact"
        require_choice("policy", policy, HOSTS)
        size: str = settings.size or next(iter(HOSTS[policy].sizes))
        require_choice(f"size for policy {policy}:", size, HOSTS[policy].sizes)
        return HOSTS[policy], size, dict(HOSTS[policy].sizes[size])
    source = read_config(settings.start_from, device)
    if settings.policy not in (None, source.policy):
        raise AnyviewError(f"--policy is {settings.policy}, but {settings.start_from} holds a {source.policy} policy.")
    if source.geometry.kind not in ("rgb", settings.geometry or source.geometry.kind):
        raise AnyviewError(f"{settings.start_from} has geometry {source.geometry.kind}. Go on with that --geometry.")
    if settings.size is not None:
        raise AnyviewError("With --from, the checkpoint sets the size. Leave --size out.")
    return type(source), None, fields_of(source) | {"pretrained_path": None, "repo_id": None, "push_to_hub": False}


def _geometry(dataset: Dataset, settings: TrainSettings, before: GeometryConfig | None) -> GeometryConfig:
    without_depth = [] if settings.without_depth is None else choose_cameras(dataset, settings.without_depth)
    if settings.without_depth is None and settings.geometry not in ("rgb", "rays") and _estimates_depth(dataset):
        on_wrist = [x for x in choose_cameras(dataset, settings.cameras) if dataset.mounts[x] == "wrist"]
        without_depth = [x for x in on_wrist if not dataset.has_depth(x)]  # Only fixed cameras' depth is estimated.
    chosen = {name: getattr(settings, name) for name in _GEOMETRY_SETTINGS}
    if before is not None and before.kind != "rgb":  # Its trained parts expect what they had.
        had = {name: getattr(before, name) for name in chosen}
        if any(value not in (had[name], None, "auto") for name, value in chosen.items()):
            options = ", ".join(_option(name, value) for name, value in had.items() if value is not None)
            raise AnyviewError(f"{settings.start_from} has {options}. Go on with those.")
        augment = before.augment if settings.augment is None else settings.augment == "on"
        return replace(before, without_depth=without_depth, augment=augment)
    kind = settings.geometry
    assert kind is not None
    virtual = [_FIXED_TO_BASE] if kind == "canonical" and settings.origin == "base" else []
    augment = kind == "canonical" if settings.augment is None else settings.augment == "on"
    return GeometryConfig(kind, without_depth=without_depth, virtual_cameras=virtual, augment=augment, **chosen)


def _for_arms(geometry: GeometryConfig, dataset: Dataset, trained: bool) -> GeometryConfig:
    """Give a geometry the dataset's number of arms, and their size. One that is `trained` already keeps its own."""
    if trained:
        return geometry
    part, hands = dataset.parts[0] if isinstance(dataset, Mixture) else dataset, dataset.columns.get(keys.EE_POSES)
    scale = scale_for(part.calibration.robot if isinstance(part, PreparedDataset) else part.notes.robot)
    arms = geometry.arms if hands is None else hands.shape[1]
    return replace(geometry, arms=arms, scale=scale if geometry.scale == 1 else geometry.scale)


def _estimates_depth(dataset: Dataset) -> bool:
    return isinstance(dataset, PreparedDataset) and bool(dataset.rig.estimated)


def _option(name: str, value: object) -> str:
    name = name.replace("_", "-")
    return f"--{'' if value else 'no-'}{name}" if isinstance(value, bool) else f"--{name} {value}"


def _aux_labels(dataset: Dataset, cameras: list[str], aux_loss: str, arms: int) -> tuple[Batch, list[str]]:
    """The auxiliary loss's labels and the observations that it reads, or neither."""
    if aux_loss == "off":
        return {}, []
    needed = GeometryConfig("rays", arms=arms).keys(cameras)
    try:
        require_columns(dataset, cameras, needed)
        if (points := grasp_points(dataset, arms)) is None:
            raise AnyviewError("No hand whose place is known switches between two commands, so there is no grasp.")
    except AnyviewError as error:
        if aux_loss == "on":
            raise AnyviewError(f"--aux-loss on cannot be used here. {error}") from error
        log.info("The auxiliary loss is off, since it needs calibration, the gripper's pose and a grasp.")
        return {}, []
    return {keys.GRASP_POINT: points}, needed


def _workspace(frames: Frames, cameras: list[str]) -> tuple[tuple[float, float, float], float]:
    rows = frames.dataset.trusted_rows(cameras)
    batch = as_batch(frames.read(rows[evenly(len(rows), _WORKSPACE_FRAMES)]))
    return find_workspace([view_of(batch, camera) for camera in cameras])
