"""What the scripted demonstrators are made of. Each skill gives one `ee_delta` action and has no memory."""

import numpy as np
from scipy.spatial.transform import Rotation

from anyview.sim.arm import CLOSE, OPEN, Hand

SPEED = 0.015  # Metres a step.
HAND_DOWN = Rotation.from_euler("x", np.pi)
_TURN_SPEED, _GAIN = 0.06, 0.35  # A step: radians, and share of the way left.


def steer(
    arm: Hand, position: np.ndarray, rotation: Rotation | None, gripper: float, speed: float = SPEED
) -> np.ndarray:
    """With no `rotation`, the hand points down and keeps its yaw."""
    command = arm.base_from_command
    rotation = facing(arm, _yaw(arm), np.pi) if rotation is None else rotation
    turn = (rotation * Rotation.from_matrix(command[:3, :3]).inv()).as_rotvec()
    return np.array([*_limit(_GAIN * (position - command[:3, 3]), speed), *_limit(_GAIN * turn, _TURN_SPEED), gripper])


def facing(arm: Hand, yaw: float, period: float) -> Rotation:
    """The hand pointing down, at this yaw or whichever of its repeats is nearest to the hand's own."""
    own = _yaw(arm)
    return Rotation.from_euler("z", own + (yaw - own + period / 2) % period - period / 2) * HAND_DOWN


def reach(arm: Hand, point: np.ndarray, rotation: Rotation, hover: float = 0.1, aligned: bool = True) -> np.ndarray:
    """Descend along a funnel, once `aligned`, and close on arrival."""
    miss = point - arm.base_from_ee[:3, 3]
    aside = np.linalg.norm(miss[:2])
    height = np.clip(3 * (aside - 0.01), 0, hover) if aligned else hover
    return steer(arm, point + np.array([0, 0, height]), rotation, CLOSE if aside < 0.012 and miss[2] > -0.008 else OPEN)


def is_turned_to(arm: Hand, rotation: Rotation) -> bool:
    return bool((rotation * Rotation.from_matrix(arm.base_from_ee[:3, :3]).inv()).magnitude() < 0.15)


def is_closing_on(arm: Hand, point: np.ndarray, narrowest: float) -> bool:
    """Fingers that have closed past `narrowest` have missed."""
    miss = point - arm.base_from_ee[:3, 3]
    return bool(narrowest < arm.opening < 0.075 and np.linalg.norm(miss[:2]) < 0.025 and abs(miss[2]) < 0.025)


def wait(gripper: float) -> np.ndarray:
    return np.array([0, 0, 0, 0, 0, 0, gripper])


def carry(arm: Hand, held: np.ndarray, target: np.ndarray, height: float, near: float) -> np.ndarray:
    """Raise the point `held` to `height`, take it across, and lower it to `target` once it is within `near`."""
    across = (target - held)[:2]
    arrived = np.linalg.norm(across) < near
    move = np.append(across * (arrived or held[2] > height - 0.02), (target[2] if arrived else height) - held[2])
    return steer(arm, arm.base_from_ee[:3, 3] + move, None, CLOSE, SPEED / (2 if arrived else 1))


def shove(
    arm: Hand, thing: np.ndarray, towards: np.ndarray, standoff: float, height: float, speed: float
) -> np.ndarray:
    """Come down `standoff` behind a thing with the fingers shut, and push it with their flat side."""
    along = towards / np.linalg.norm(towards)
    rotation, hand = facing(arm, np.arctan2(along[1], along[0]), np.pi), arm.base_from_ee[:3, 3]
    behind = (thing - hand)[:2] @ along
    sideways = (thing - hand)[:2] - behind * along
    if hand[2] < height + 0.012 and behind > 0 and np.linalg.norm(sideways) < 0.02:
        action = steer(arm, np.append(hand[:2] + sideways, height), rotation, CLOSE)
        action[:2] = _GAIN * sideways + speed * along
        return action
    start = np.append(thing[:2] - standoff * along, height)
    lift = np.clip(3 * (np.linalg.norm((start - hand)[:2]) - 0.006), 0, 0.12) if is_turned_to(arm, rotation) else 0.12
    return steer(arm, start + np.array([0, 0, lift]), rotation, CLOSE)


def _yaw(arm: Hand) -> float:
    command = arm.base_from_command
    return float(np.arctan2(command[1, 0], command[0, 0]))


def _limit(vector: np.ndarray, length: float) -> np.ndarray:
    return vector * length / max(float(np.linalg.norm(vector)), length)
