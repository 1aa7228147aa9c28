"""Complete observations that come in any of the forms that a policy takes, batched or not."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from anyview.episode import keys
from anyview.episode.batch import as_batch
from anyview.episode.observation import require_geometry
from anyview.policies.checks import require_raw_values
from anyview.policies.config import HostConfig
from anyview.runtime.completion import Completion


def complete_raw(
    completion: Completion, config: HostConfig, history: Sequence[Mapping[str, Any]], single: bool
) -> list[dict[str, Any]]:
    """The observations that the policy looks at, with all that its geometry reads. A `single` has no batch axis."""
    steps = [_as_arrays(config, observation, single) for observation in history]
    samples = []
    for i in range(len(next(iter(steps[-1].values())))):
        if not single:  # Each may be another camera's.
            completion.reset()
        samples.append(completion([{key: x[i] for key, x in step.items()} for step in steps], config.n_obs_steps))
    words = {key: history[-1][key] for key in [keys.TASK] if key in history[-1]}
    if single:
        return [observation | words for observation in samples[0]]
    return [
        {key: np.stack([x[key] for x in step]) for key in config.observation_keys} | words
        for step in zip(*samples, strict=True)
    ]


def _as_arrays(config: HostConfig, observation: Mapping[str, Any], single: bool) -> dict[str, np.ndarray]:
    """Checked and batched, with colour as (b h w 3) uint8 and depth as (b h w) metres."""
    batch = as_batch({key: x[None] if single else x for key, x in observation.items() if key != keys.TASK})
    require_raw_values(config, batch)
    require_geometry(batch, {name: batch[keys.rgb(name)].shape[-2:] for name in config.cameras}, batch)
    for camera in config.cameras:
        batch[keys.rgb(camera)] = (255 * batch[keys.rgb(camera)]).round_().byte().movedim(1, -1).contiguous()
        if keys.depth(camera) in batch:
            batch[keys.depth(camera)] = batch[keys.depth(camera)].squeeze(1)
    return {key: x.numpy() for key, x in batch.items()}
