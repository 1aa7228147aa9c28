"""Choose the few episodes on which a dataset's geometry is checked."""

from collections.abc import Sequence

import numpy as np

from anyview.episode import keys
from anyview.episode.sampling import evenly
from anyview.store.dataset import Dataset
from anyview.training.preflight import sound_depth

_SPREAD, _SUSPECTS = 3, 2
_MOST_SCREENED = 200
_POINTS_A_SIDE = 64


def sample_episodes(dataset: Dataset, cameras: Sequence[str], deep: Sequence[str]) -> list[int]:
    """A few trusted episodes from first to last, and those in which the hand seems furthest from where it should be.

    The depth of the `deep` cameras is read by the policy, and is refused if it is impossible.
    """
    if not (trusted := sorted(set(range(len(dataset))) - set(dataset.untrusted(cameras)))):
        return []
    spread, others = ([trusted[i] for i in evenly(len(trusted), count)] for count in (_SPREAD, _MOST_SCREENED))
    gaps = np.array([[_gap(dataset, name, x, name in deep) for name in cameras] for x in others])
    oddness = np.abs(gaps - np.median(gaps, axis=0)).max(1)
    suspects = [others[i] for i in np.argsort(oddness)[::-1] if others[i] not in spread]
    return sorted({*spread, *suspects[:_SUSPECTS]})


def _gap(dataset: Dataset, camera: str, episode: int, deep: bool) -> float:
    """The metres from the hand to the nearest point of the depth, or without depth to the camera's field of view."""
    frames, depth = sound_depth(dataset, camera, episode) if deep else (evenly(dataset.length(episode), 3), None)
    if keys.EE_POSE not in dataset.columns:
        return 0.0
    rows, (height, width) = dataset.bounds[episode] + frames, dataset.streams[keys.rgb(camera)].size
    hands, poses = (dataset.columns[key][rows].astype(float) for key in (keys.EE_POSE, keys.extrinsics(camera)))
    step, gaps = max(min(height, width) // _POINTS_A_SIDE, 1), []
    v, u = np.mgrid[:height:step, :width:step]
    for t, hand in enumerate((np.linalg.inv(poses) @ hands)[:, :3, 3]):
        rays = (
            np.stack([u, v, np.ones_like(u)], -1) @ np.linalg.inv(dataset.columns[keys.intrinsics(camera)][rows[t]]).T
        )
        z = max(hand[2], 0) if depth is None else depth[t, ::step, ::step, None]
        gaps.append(np.linalg.norm(rays * z - hand, axis=2).min())
    return float(np.median(gaps))
