"""Find fixed cameras that traded names, as USB cameras do after a reboot, from where each was found."""

from collections.abc import Mapping, Sequence

import numpy as np

from anyview.calibration.methods.method import Shot, stored_pose
from anyview.cameras.calibration import Estimate
from anyview.cameras.failures import Failure
from anyview.geometry.poses import pose_error
from anyview.importers.source import Source

# Metres at the hand, and degrees. A stored pose may be off besides, and a joint's zero moves a found one.
_AS_STORED, _AS_USUAL = (0.2, 15.0), (0.12, 8.0)


def find_swaps(recording: Source, estimates: Mapping[Shot, Estimate], cameras: Sequence[str]) -> dict[Shot, str]:
    """Map each shot whose pictures are stored under another camera's name to that name. `cameras` are of one kind.

    A camera's place is its stored pose. Else it is where the first episode has it, if most episodes keep to those.
    """
    at, episodes = recording.whole_motion.gripper().mean(0), range(len(recording))
    seen = [{x: estimates.get((x, episode), Estimate(None, Failure.NO_FIT)) for x in cameras} for episode in episodes]
    swaps = {}
    for episode, own in enumerate(seen):
        stored = {x: pose for x in cameras if (pose := stored_pose(recording, (x, episode))) is not None}
        swaps[episode] = _owners(own, stored, at, _AS_STORED)
    first = next((x for i, x in enumerate(seen) if all(y.trusted for y in x.values()) and _is_plain(swaps[i])), {})
    usual = {name: x.pose for name, x in first.items() if x.pose is not None}
    by_usual = [_owners(own, usual, at, _AS_USUAL) for own in seen]
    if 2 * sum(map(bool, by_usual)) > len(by_usual):
        swaps = {i: own if not _is_plain(own) else by_usual[i] for i, own in swaps.items()}
    return {(owner, i): name for i, own in swaps.items() for name, owner in own.items() if name != owner}


def _owners(
    seen: Mapping[str, Estimate], places: Mapping[str, np.ndarray], at: np.ndarray, near: tuple[float, float]
) -> dict[str, str]:
    """For each name, the camera whose place its pictures were taken from. Empty unless that is clear for all."""
    owners = {}
    for name, estimate in seen.items():
        if estimate.pose is not None:
            close = [x for x, pose in places.items() if np.less(pose_error(estimate.pose, pose, at), near).all()]
            if name in close or len(close) == 1:
                owners[name] = name if name in close else close[0]
    names, free = seen.keys() - owners.keys(), seen.keys() - owners.values()
    if len(names) == len(free) == 1 and any(seen[x].trusted for x in owners) and not seen[min(names)].trusted:
        owners[min(names)] = min(free)
    return owners if set(owners.values()) == seen.keys() else {}


def _is_plain(owners: Mapping[str, str]) -> bool:
    return all(name == owner for name, owner in owners.items())
