"""Match a policy's motors with a robot's, and limit commands that come from no checkpoint."""

from collections.abc import Sequence

import numpy as np

from anyview.episode import keys
from anyview.episode.actions import ActionSpec
from anyview.errors import AnyviewError
from anyview.importers.joints import Joints
from anyview.robots.model import Robot
from anyview.robots.motors import bare_name, grippers_among
from anyview.runtime.drive import Drive, Gauge
from anyview.runtime.safety.limits import Bounds, Limits

_FASTEST = 270.0  # Degrees a second, which is about what the motors of an SO-101 can do. A unit of ±100 counts as one.


def places_of(wanted: Sequence[str], own: Sequence[str], what: str) -> list[int]:
    """Where each of the policy's entries is among the robot's. A policy that names none takes the robot's order."""
    bare = [bare_name(name) for name in own]
    if lacking := [name for name in wanted if bare_name(name) not in bare]:
        raise AnyviewError(
            f"The policy's {what} has {', '.join(lacking)}, which the robot lacks. The robot has: {', '.join(own)}."
        )
    return [bare.index(bare_name(name)) for name in wanted] or list(range(len(own)))


def motor_spec(actions: Sequence[str], states: Sequence[str], fps: float) -> ActionSpec | None:
    """LeRobot's own arms are told where each motor should be, under the name by which they report where it is."""
    if not all(name.endswith(".pos") and name in states for name in actions):
        return None
    return ActionSpec("joint_absolute", "joints", fps, grippers_among(actions))


def hardware_limits(
    actions: list[str], states: list[str], fps: float, unit: str | None, robot: Robot | None, joints: Joints | None
) -> Limits:
    """The model's joint limits and a motor's top speed, as far as either is known."""
    spec, endless = motor_spec(actions, states, fps), np.full(len(actions), np.inf)
    low, high, step = -endless, endless.copy(), endless.copy()
    if spec is None:
        return Limits(Drive(None, len(actions)), Bounds(low, high, step, tuple(actions)))
    drive = Drive(spec, len(actions), {i: Gauge(keys.STATE, states.index(name)) for i, name in enumerate(actions)})
    if unit is not None:
        step[drive.arm] = (np.radians(_FASTEST) if unit == "radians" else _FASTEST) / fps
    if robot is not None and joints is not None:
        for link, own, scale, offset in zip(robot.joints, joints.entries, joints.scale, joints.offset, strict=True):
            if states[own] in actions and (entry := actions.index(states[own])) in drive.arm and np.less(*link.limits):
                low[entry], high[entry] = sorted((np.array(link.limits) - offset) / scale)
    return Limits(drive, Bounds(low, high, step, tuple(actions)), rate=fps, unit=unit)
