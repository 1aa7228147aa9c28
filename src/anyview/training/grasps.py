"""The auxiliary loss's labels: where the hand that next opens or closes will be."""

import numpy as np

from anyview.calibration.recovery.dataset import PreparedDataset
from anyview.depth.grasps import find_grasps, to_middle_of_grasp
from anyview.episode import keys
from anyview.robots.model import Robot
from anyview.store.dataset import Dataset
from anyview.store.events import gripper_switches, next_event, switches
from anyview.store.mixture import Mixture


def grasp_points(dataset: Dataset, arms: int = 1) -> np.ndarray | None:
    """Return, for each frame, where a hand is when it next opens or closes; after the last time, where it is now.

    For several `arms` that is (frames arms 3). For one it is (frames 3), by whichever known hand switches next. None if
    no hand whose place is known has a gripper that switches between two commands. Failing that, the fingers of a
    recovered robot count.
    """
    if keys.EE_POSE not in dataset.columns:
        return None
    parts, places = dataset.parts if isinstance(dataset, Mixture) else [dataset], _hands(dataset)
    changed = np.array([gripper_switches(dataset, entries) for entries in _grippers(dataset, len(places))])
    if not changed.any():
        changed = np.concatenate([_finger_switches(part, len(places)) for part in parts], axis=1)
    if not changed.any():
        return None
    places = places + np.concatenate([_to_middles(part, len(places)) for part in parts], axis=1).astype(places.dtype)
    if arms == 1:
        return _next_grasps(dataset, places, changed)
    return np.stack([_next_grasps(dataset, places[[arm]], changed[[arm]]) for arm in range(arms)], axis=1)


def _next_grasps(dataset: Dataset, places: np.ndarray, changed: np.ndarray) -> np.ndarray:
    rows, events = np.arange(dataset.frame_count), changed.any(0)
    upcoming, latest = next_event(dataset, events), np.maximum.accumulate(np.where(events, rows, events.argmax()))
    hands = changed.argmax(0)[np.where(upcoming < 0, latest, upcoming)]
    return places[hands, np.where(upcoming < 0, rows, upcoming)]


def _grippers(dataset: Dataset, hands: int) -> list[list[int]]:
    """The two-valued gripper entries of each of the first so many `hands`. Each arm has a stretch of the action."""
    action, spec = dataset.columns[keys.ACTION], dataset.notes.action_spec
    width, stated = action.shape[1], None if spec is None else list(spec.gripper)
    two_valued = [i for i in (range(width) if stated is None else stated) if len(np.unique(action[:, i])) == 2]
    if stated is not None and len(stated) == hands:
        owners = {entry: hand for hand, entry in enumerate(stated)}
    elif hands > 1 or stated is None:
        owners = {entry: entry * hands // width for entry in two_valued}
    else:  # Entries that are apart are another hand's, whose place is not known.
        owners = dict(zip(stated, np.cumsum(np.diff(stated, prepend=stated[:1]) > 1).tolist(), strict=True))
    return [[entry for entry in two_valued if owners[entry] == hand] for hand in range(hands)]


def _hands(dataset: Dataset) -> np.ndarray:
    """Each hand's position, (hands frames 3). Some simulators' states name the second's, in place of its pose."""
    if keys.EE_POSES in dataset.columns:
        return dataset.columns[keys.EE_POSES][..., :3, 3].swapaxes(0, 1)
    names, places = dataset.names(keys.STATE), [dataset.columns[keys.EE_POSE][:, :3, 3]]
    while set(wanted := [f"hand{len(places) + 1}_{axis}" for axis in "xyz"]) <= set(names):
        places.append(dataset.columns[keys.STATE][:, list(map(names.index, wanted))])
    return np.array(places)


def _finger_switches(dataset: Dataset, hands: int) -> np.ndarray:
    """For each hand and frame, whether the fingers have just passed the middle of their travel."""
    changed = np.zeros((hands, dataset.frame_count), bool)
    for own, arm in zip(changed, _recovered_arms(dataset), strict=False):
        if (grasps := find_grasps(arm, dataset.columns[keys.JOINT_POSITIONS])) is not None:
            own[:] = switches(dataset, grasps.closed)
    return changed


def _to_middles(dataset: Dataset, hands: int) -> np.ndarray:
    """For each hand and frame, the way from its end effector to what it would hold."""
    ways = np.zeros((hands, dataset.frame_count, 3))
    for own, arm in zip(ways, _recovered_arms(dataset), strict=False):
        own[:] = to_middle_of_grasp(arm, dataset.columns[keys.JOINT_POSITIONS])
    return ways


def _recovered_arms(dataset: Dataset) -> list[Robot]:
    robot = dataset.rig.calibration.robot if isinstance(dataset, PreparedDataset) else None
    if robot is None or not any(link.shapes for link in robot.links) or keys.JOINT_POSITIONS not in dataset.columns:
        return []
    return robot.each_arm()
