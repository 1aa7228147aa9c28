"""The auxiliary loss's labels: where the hand that next opens or closes will be."""

from dataclasses import replace

import numpy as np

from anyview.calibration.recovery.dataset import PreparedDataset
from anyview.depth.grasps import find_grasps
from anyview.episode import keys
from anyview.robots.fingertips import FINGERTIPS, find_wrists, hand_of, to_fingertips
from anyview.robots.model import Robot
from anyview.store.catalogue import names_in
from anyview.store.dataset import Dataset
from anyview.store.events import gripper_switches, next_event, switches
from anyview.store.mixture import Mixture


def grasp_points(dataset: Dataset) -> np.ndarray | None:
    """For each frame, where a hand is when it next opens or closes; after the last time, where that hand is now.

    None if no hand whose place is known has a gripper that switches between two commands. Where nothing says what the
    actions mean, the fingers of a recovered robot count as well.
    """
    if keys.EE_POSE not in dataset.columns:
        return None
    parts = dataset.parts if isinstance(dataset, Mixture) else [dataset]
    own = list(map(_hands, parts))
    places = np.concatenate([x[: min(map(len, own))] for x in own], axis=1)
    changed = np.array([gripper_switches(dataset, entries) for entries in _grippers(dataset, len(places))])
    if dataset.notes.action_spec is None and not changed.any():
        changed = np.concatenate([_finger_switches(part, len(places)) for part in parts], axis=1)
    if not changed.any():
        return None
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
    """Each hand's position, (hands frames 3), from the robot's model or from a state that names them."""
    own, arms = dataset.columns[keys.EE_POSE], _arms(dataset)
    if len(arms) > 1:
        joints = dataset.columns[keys.JOINT_POSITIONS]
        links = arms[0].base_from_links(joints)
        wrists = [links[arm.end_effector] for arm in arms]
        offsets = [np.linalg.inv(wrist) @ own[:, :, 3:] for wrist in wrists]
        holder = int(np.argmin([x.std(0).sum() + np.linalg.norm(x[0, :3]) for x in offsets]))
        places = [
            wrist @ offsets[holder] if _is_alike(arm, arms[holder]) else to_fingertips(arm, {}).base_from_ee(joints)
            for arm, wrist in zip(arms, wrists, strict=True)
        ]
        return np.array([x[:, :3, -1] for x in places], np.float32)
    names, places = names_in(dataset.features.get(keys.STATE, {})), [own[:, :3, 3]]
    while set(wanted := [f"hand{len(places) + 1}_{axis}" for axis in "xyz"]) <= set(names):
        places.append(dataset.columns[keys.STATE][:, list(map(names.index, wanted))])
    return np.array(places)


def _arms(dataset: Dataset) -> list[Robot]:
    """The robot once for each arm, ending at that arm's last joint."""
    robot = (dataset.rig.calibration.robot if isinstance(dataset, PreparedDataset) else None) or dataset.notes.robot
    if robot is None or (joints := dataset.columns.get(keys.JOINT_POSITIONS)) is None:
        return []
    robot = robot.moved_by(joints)
    wrists = find_wrists(robot.links)
    return [replace(robot, end_effector=wrist) for wrist in wrists] if len(wrists) > 1 else [robot]


def _is_alike(arm: Robot, other: Robot) -> bool:
    """Whether two arms carry the same hand."""
    hands = ({name: x for name, x in hand_of(own).items() if name != FINGERTIPS} for own in (arm, other))
    first, second = (np.sort([np.linalg.norm(x[:3, 3]) for x in hand.values()]) for hand in hands)
    return first.shape == second.shape and np.allclose(first, second, atol=1e-3)


def _finger_switches(dataset: Dataset, hands: int) -> np.ndarray:
    """For each hand and frame, whether the fingers have just passed the middle of their travel."""
    changed = np.zeros((hands, dataset.frame_count), bool)
    for own, arm in zip(changed, _arms(dataset) if isinstance(dataset, PreparedDataset) else (), strict=False):
        if any(link.shapes for link in arm.links):
            arm = arm if hands == 1 else to_fingertips(arm, {})
            if (grasps := find_grasps(arm, dataset.columns[keys.JOINT_POSITIONS])) is not None:
                own[:] = switches(dataset, grasps.closed)
    return changed
