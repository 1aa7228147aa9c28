"""Scripted demonstrations."""

import numpy as np

from anyview.episode import keys
from anyview.episode.episode import Episode
from anyview.sim.arm import ACTION_LIMITS
from anyview.sim.base import SimEnv, episode_seed

# The demonstrator's hand shakes and, now and then, slips. That shows a policy how to get back on course.
_TREMOR = np.array([0.001] * 3 + [0.004] * 3)
_SLIP = np.array([0.009, 0.009, 0.004, 0.01, 0.01, 0.04])
_SLIP_CHANCE, _SLIP_STEPS = 0.06, 3
_FOLLOW_THROUGH = 6  # Steps past success, so that the last action chunks are whole.
MOST_ATTEMPTS = 20


def run_expert(env: SimEnv, seed: int, lab: int | None = None) -> dict[str, np.ndarray]:
    """One attempt's frames and actions, by dataset key. `env.succeeded` tells how it ended."""
    observation, _ = env.reset(seed=seed, options=None if lab is None else {"lab": lab})
    rng = env.np_random.spawn(1)[0]
    frames = []
    slips: list[np.ndarray] = []
    steps_left = _FOLLOW_THROUGH
    while steps_left:
        action = env.expert().reshape(-1, len(ACTION_LIMITS))  # A row for each arm.
        if not slips and rng.random() < _SLIP_CHANCE:
            slips = [rng.normal(0, _SLIP, (len(action), 6))] * _SLIP_STEPS
        action[:, :6] += env.unsteadiness * (rng.normal(0, _TREMOR, (len(action), 6)) + (slips.pop() if slips else 0))
        action = env.express(action.clip(-ACTION_LIMITS, ACTION_LIMITS).ravel()).astype(np.float32)
        frames.append({**observation, keys.ACTION: action})
        observation, *_ = env.step(action)
        steps_left -= env.finished
    return {key: np.stack([frame[key] for frame in frames]) for key in frames[0]}


def demonstrate(env: SimEnv, seed: int, episode: int, lab: int | None = None) -> Episode:
    """A successful demonstration, which depends on `seed`, `episode` and `lab` alone."""
    for attempt in range(MOST_ATTEMPTS):
        columns = run_expert(env, episode_seed("train", seed, episode, attempt), lab)
        if env.succeeded:
            mounts = {camera.name: camera.mount for camera in env.cameras}
            return Episode.from_columns(columns, mounts, env.instruction, f"lab-{env.lab}")
    raise RuntimeError(f"The expert failed {MOST_ATTEMPTS} times in a row.")
