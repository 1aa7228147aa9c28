"""Run a policy in open loop on recorded episodes, and compare its actions with the recorded ones."""

import time
from collections.abc import Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from anyview.episode import keys
from anyview.episode.batch import as_batch
from anyview.episode.sampling import evenly
from anyview.errors import AnyviewError, require_choice, require_range
from anyview.evaluation.provenance import episode_hashes, read_trained_episodes
from anyview.policies.checks import require_raw_values, require_sane_cameras
from anyview.policies.config import HostConfig
from anyview.policies.weights import CONFIG, find_file
from anyview.runtime.policy import Policy, load_policy
from anyview.runtime.recorded import prepared_view
from anyview.store.catalogue import names_in
from anyview.store.dataset import Dataset

UNIT = "mean absolute difference of an action's entries, in the dataset's own units"


def evaluate_recorded(
    checkpoint: str | Path,
    dataset: str | Path,
    rename: Mapping[str, str] | None = None,
    *,
    episodes: int | None = None,
    seed: int = 0,
    batch_size: int = 32,
    workers: int | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Measure how far a policy's actions are from recorded ones. What it needs and the dataset lacks is recovered.

    Args:
        checkpoint: A run's folder, or one checkpoint in it.
        dataset: A LeRobot dataset's folder.
        rename: Maps a camera of the policy to the dataset's camera that feeds it. `action_change` is then how far that
            moves the actions.
        episodes: How many evenly spread episodes to use. By default, all.
        seed: Seeds a policy that samples its actions.
        batch_size: How many frames are planned from at once.
        workers: How many processes to use. By default, one a core.
        device: `cpu` or `cuda`. By default a GPU, if there is one.
    """
    require_range("--batch-size", batch_size, 1, 256)
    require_range("--episodes", 1 if episodes is None else episodes, 1)
    start, stored, policy = time.perf_counter(), Dataset(dataset), load_policy(checkpoint, device)
    config, rename = policy.config, dict(rename or {})
    _require_fit(config, stored, rename)
    view = prepared_view(dataset, policy=policy, rename=rename, workers=workers)
    left_out = _untrusted(config, view)
    if not (usable := sorted(set(range(len(view))) - set(left_out))):
        raise AnyviewError(
            f"No episode of {dataset} has a trusted pose for every camera that the policy needs. "
            "`anyview calibrate` says why."
        )
    chosen = [usable[i] for i in evenly(len(usable), episodes or len(usable))]
    own_view = None
    if rename and set(config.cameras) <= set(stored.mounts):
        own_view = prepared_view(dataset, policy=policy, workers=workers)
    comparable = set() if own_view is None else set(chosen) - set(_untrusted(config, own_view))

    actions, errors, changes = stored.columns[keys.ACTION], {}, {}
    for episode in tqdm(chosen, "Evaluating", disable=None):
        predicted = predict_actions(policy, view, episode, batch_size, seed)
        errors[episode] = np.abs(predicted - actions[stored.rows(episode)]).mean(0)
        if own_view is not None and episode in comparable:
            changes[episode] = np.abs(predicted - predict_actions(policy, own_view, episode, batch_size, seed)).mean(0)

    def mean(values: Mapping[int, np.ndarray], among: Sequence[int] | None) -> float | None:
        among = [x for x in among or () if x in values]
        lengths = list(map(stored.length, among))
        return float(np.average([values[x].mean() for x in among], weights=lengths)) if among else None

    trained = _trained_on(checkpoint, stored, chosen)
    held_out = None if trained is None else [x for x in chosen if x not in trained]
    by_entry = np.average(list(errors.values()), axis=0, weights=list(map(stored.length, chosen))).ravel()
    names = names_in(stored.features[keys.ACTION])
    return {
        "policy": config.policy,
        "geometry": config.geometry.kind,
        "dataset": str(dataset),
        "cameras": {name: rename.get(name, name) for name in config.cameras},
        "episodes": len(chosen),
        "unit": UNIT,
        "action_error": mean(errors, chosen),
        "held_out_action_error": mean(errors, held_out),
        "action_change": mean(changes, chosen),
        "action_error_by_entry": by_entry.tolist(),
        "entry_names": names if len(names) == len(by_entry) else None,
        "repeat_error": mean({x: repeat_error(actions[stored.rows(x)], config.n_action_steps) for x in chosen}, chosen),
        "trained_on": trained,
        "left_out": left_out,
        "device": config.device,
        "seconds": time.perf_counter() - start,
        "by_episode": [
            {"episode": x, "action_error": mean(errors, [x]), "action_change": mean(changes, [x])} for x in chosen
        ],
    }


def predict_actions(policy: Policy, view: Dataset, episode: int, batch_size: int = 32, seed: int = 0) -> np.ndarray:
    """The policy's action for each frame, (t action). As on a robot, it looks again when a chunk is used up.

    A policy that samples its actions gets the same noise whichever camera feeds it.
    """
    config, length, chunks = policy.config, view.length(episode), []
    with torch.random.fork_rng():
        torch.manual_seed(int(np.random.SeedSequence([seed, episode]).generate_state(1)[0]))
        for frames in batched(range(0, length, config.n_action_steps), batch_size):
            history = [
                _observations(config, view, episode, np.maximum(np.array(frames) - back, 0).tolist())
                for back in reversed(range(config.n_obs_steps))
            ]
            chunks.append(policy.plan(history, checked=True))
    return np.concatenate(chunks).reshape(-1, *view.columns[keys.ACTION].shape[1:])[:length]


def repeat_error(actions: np.ndarray, steps: int) -> np.ndarray:
    """Each entry's error, in one episode, of repeating the last recorded action for a chunk of `steps` frames."""
    last = np.maximum(np.arange(len(actions)) // steps * steps - 1, 0)
    return np.abs(actions - actions[last]).mean(0)


def _observations(config: HostConfig, view: Dataset, episode: int, frames: list[int]) -> dict[str, Any]:
    arrays = {
        key: view.images(key, episode, frames) if key in view.streams else view.columns[key][view.rows(episode)][frames]
        for key in config.observation_keys
    }
    require_sane_cameras(config, batch := as_batch(arrays))
    require_raw_values(config, batch)
    return arrays | {keys.TASK: view.task_and_lab(episode)[0]}


def _untrusted(config: HostConfig, view: Dataset) -> list[int]:
    return view.untrusted(name for name in config.cameras if keys.extrinsics(name) in config.observation_keys)


def _trained_on(checkpoint: str | Path, dataset: Dataset, episodes: list[int]) -> list[int] | None:
    """Those of `episodes` that the policy learned from, or None if the checkpoint does not say."""
    if (hashes := read_trained_episodes(find_file(checkpoint, CONFIG).parent)) is None:
        return None
    return [x for x, own in zip(episodes, episode_hashes(dataset, episodes), strict=True) if own in hashes]


def _require_fit(config: HostConfig, dataset: Dataset, rename: Mapping[str, str]) -> None:
    for trained, other in rename.items():
        require_choice("camera of the policy:", trained, config.cameras)
        require_choice("camera of the dataset:", other, dataset.mounts)
    for name in (x for x in config.cameras if x not in rename and x not in dataset.mounts):
        raise AnyviewError(
            f"The policy needs camera {name!r}, and {dataset.root} has: {', '.join(dataset.mounts)}. "
            f"Say which feeds it, with --rename {name}=OTHER."
        )
    for key, feature in [(keys.ACTION, config.action_feature), (keys.STATE, config.robot_state_feature)]:
        if feature is not None and (key not in dataset.columns or dataset.columns[key].shape[1:] != feature.shape):
            has = f"{dataset.columns[key].shape[1]}" if key in dataset.columns else "none"
            raise AnyviewError(f"The policy's {key} has {feature.shape[0]} entries, but {dataset.root} has {has}.")
    if not np.isfinite(dataset.columns[keys.ACTION]).all():
        raise AnyviewError(f"{keys.ACTION} has NaN or infinite values in {dataset.root}.")
    spec = dataset.notes.action_spec
    if None not in (spec, config.action_spec) and spec != config.action_spec:
        raise AnyviewError(f"The policy acts in {config.action_spec}, but {dataset.root} holds {spec}.")
