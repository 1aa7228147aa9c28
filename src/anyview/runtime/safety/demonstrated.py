"""Work out an arm's limits from its demonstrations, or from a checkpoint's statistics of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from anyview.episode import keys
from anyview.episode.actions import ActionSpec
from anyview.geometry.poses import nearest_rotvec
from anyview.robots.model import Robot
from anyview.robots.motors import are_motors, grippers_among
from anyview.runtime.drive import Drive, Gauge
from anyview.runtime.safety.limits import LAG, Bounds, Limits

USUAL_RATE = 30.0
_FASTER = 1.5  # The speed cap over the demonstrations' fastest.
_PEAK = 0.999  # The quantile that counts as their fastest, so that one recorded jump does not set the cap.
_WIDER = 0.1  # How far past the demonstrations' range a command may go, as a share of that range.
_SWEEPS = 1.2  # With statistics alone, the widest range may be crossed this many times a second.
_JUMP = 0.25  # With statistics alone, the share of the widest range by which a reading cannot change in a step.
_ROOM = 0.15  # Metres past the demonstrations that shifts may take the hand.
_FAR = 30.0  # Degrees, or units of ±100, by which a motor may stand outside the demonstrations' range.
_MOST_RADIANS, _MOST_DEGREES = 4 * np.pi, 400
_TICK = 360 / 4095  # Degrees, as LeRobot counts them for the motors of the SO-100, SO-101 and Koch arms.
_READINGS = 32

Statistics = Mapping[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Demonstrations:
    """Episodes' numbers, end to end."""

    columns: Mapping[str, np.ndarray]
    bounds: np.ndarray
    """Each episode's first row, and then the number of rows."""
    rate: float
    spec: ActionSpec | None = None
    names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    robot: Robot | None = None
    """The model whose joints the joint positions are."""

    @cached_property
    def later(self) -> np.ndarray:
        """The rows that follow another of their episode."""
        return np.setdiff1d(np.arange(self.bounds[-1]), self.bounds)

    def changes(self, values: np.ndarray) -> np.ndarray:
        """Return the changes from each frame to the next, with a row of zeros in case there are none."""
        return np.concatenate([values[self.later] - values[self.later - 1], np.zeros_like(values[:1])])


def demonstrated_limits(shown: Demonstrations) -> Limits:
    actions, drive = shown.columns[keys.ACTION].astype(float), _drive(shown)
    changes = np.abs(shown.changes(actions))
    for turn in drive.turns:
        now, before = actions[shown.later][:, turn], actions[shown.later - 1][:, turn]
        changes[:-1, turn] = np.abs(nearest_rotvec(now, before) - before)
    step = changes.max(0)
    if drive.spec is not None:  # Otherwise a jump may be an angle that wraps round.
        arm = drive.arm
        step[arm] = np.quantile(changes[:, arm], _PEAK, axis=0, method="higher")
        step[arm] = step[arm].clip(min=0.1 * step[arm].max(initial=0))
    names = {key: tuple(shown.names.get(key, ())) for key in (keys.ACTION, keys.STATE)}
    action = Bounds(actions.min(0), actions.max(0), _FASTER * step, names[keys.ACTION])
    state = None
    if (states := shown.columns.get(keys.STATE)) is not None:
        fastest = np.abs(shown.changes(states)).max(0).astype(float)
        state = Bounds(states.min(0).astype(float), states.max(0).astype(float), fastest, names[keys.STATE])
    limits = _with_margins(Limits(drive, action, state, _reach(shown, drive), shown.rate))
    return replace(limits, unit=_unit(shown, drive))


def limits_from_statistics(
    size: int, statistics: Mapping[str, Statistics], spec: ActionSpec | None, names: Sequence[str] = ()
) -> Limits:
    """Statistics hold no speed, so the cap comes from the range."""
    action, state = (_range(statistics.get(key, {})) for key in (keys.ACTION, keys.STATE))
    endless, rate = np.full(size, np.inf), None if spec is None else spec.rate
    if action is None:
        return Limits(Drive(spec, size), Bounds(-endless, endless, endless, tuple(names)), rate=rate)
    width = action.high - action.low
    alike = _alike(statistics[keys.ACTION], statistics.get(keys.STATE, {}))
    # LeRobot puts a mobile base's three speeds last. The state follows those too, but repeating them is no hold.
    centred = np.abs(statistics[keys.ACTION].get("q50", action.low)) < 0.01 * width
    if spec is None and (names or size < 9 or not centred[-3:].all()):
        spec = _followed(alike, names, USUAL_RATE)
    follows = spec is not None and spec.space == "joint_absolute" and (alike.any() or are_motors(names))
    same_size = state is not None and len(state.low) == size
    gauged = range(size) if follows and same_size else ()
    drive = Drive(spec, size, {entry: Gauge(keys.STATE, entry) for entry in gauged}, speeds=_speeds(names))
    step = endless.copy()
    if spec is not None:
        step[drive.arm] = _SWEEPS * width[drive.arm].max(initial=0) / spec.rate
    if state is not None and drive.gauges:
        state = replace(state, step=np.full(size, _JUMP * width.max() / 3), names=tuple(names))
    return _with_margins(Limits(drive, replace(action, step=step, names=tuple(names)), state, rate=rate))


def _with_margins(shown: Limits) -> Limits:
    """Widen the demonstrations' own ranges into what may be commanded and what is plausible."""
    drive, action, state, reach = shown.drive, shown.action, shown.state, shown.reach
    margin, step = np.zeros(drive.size), action.step.copy()
    margin[drive.arm] = _WIDER * (action.high - action.low)[drive.arm]
    margin[[entry for turn in drive.turns for entry in turn]] = np.inf
    low, high = action.low - margin, action.high + margin
    if drive.relative:
        step[:] = np.inf  # The range is the speed cap, and a stop must not be put off.
        high[drive.arm] = np.maximum(high, -low)[drive.arm]
        low[drive.arm] = -high[drive.arm]
    elif drive.space == "joint_absolute":  # Where a joint's limits are not known, only the demonstrations are safe.
        known = np.zeros(drive.size, bool) if reach is None else np.isfinite(reach.low)
        low, high = np.where(known, low, action.low), np.where(known, high, action.high)
        if reach is not None:
            low, high = (x.clip(reach.low, reach.high) for x in (low, high))
    state = None if state is None else _plausible(state, action, drive)
    return replace(shown, action=replace(action, low=low, high=high, step=step), state=state)


def _plausible(state: Bounds, action: Bounds, drive: Drive) -> Bounds:
    """A gripper that closes on nothing goes further than one that always held something."""
    low, high, width = state.low.copy(), state.high.copy(), state.high - state.low
    far, gauges = np.maximum(0.5 * width, 0.25 * width.max()), drive.gauges.items()
    if drive.space == "joint_absolute":
        motors = {entry: x.index for entry, x in gauges if entry in drive.arm}
        entries, own = list(motors), list(motors.values())
        low[own], high[own] = np.minimum(low[own], action.low[entries]), np.maximum(high[own], action.high[entries])
        if (largest := np.abs([low[own], high[own]]).max(initial=0)) < _MOST_DEGREES:
            far[own] = _FAR if largest > _MOST_RADIANS else np.radians(_FAR)  # The unit's rough size is enough.
    # An entry that is no motor's may add up the speeds of several.
    step = np.maximum(3 * state.step, far / 2) * np.where(drive.tied(len(far)), 1, 2)
    for own in ([x.index] for entry, x in gauges if entry not in drive.arm):
        far[own] += np.maximum(width, np.abs(high))[own]
    return Bounds(low - far, high + far, step, state.names)


def _drive(shown: Demonstrations) -> Drive:
    actions, states = shown.columns[keys.ACTION], shown.columns.get(keys.STATE)
    size, names, state_names = actions.shape[1], shown.names.get(keys.ACTION, ()), shown.names.get(keys.STATE, ())
    if states is None:
        return Drive(shown.spec, size, joints=_joints(shown, Drive(shown.spec, size)))
    index = {entry: list(state_names).index(name) for entry, name in enumerate(names) if name in state_names}
    if not index and states.shape[1] == size:
        index = {entry: entry for entry in range(size)}
    follows = np.zeros(size, bool)
    for entry, own in index.items():
        gap, spread = np.median(np.abs(actions[:, entry] - states[:, own])), states[:, list(index.values())].std(0)
        follows[entry] = gap < 0.5 * max(states[:, own].std(), np.median(spread))
    motors = len(index) == size and are_motors(names)
    spec = shown.spec or _followed(follows | motors, names, shown.rate)
    absolute = spec is not None and spec.space.endswith("absolute")
    gauges = {entry: Gauge(keys.STATE, own) for entry, own in index.items() if absolute and (motors or follows[entry])}
    if spec is not None and len(shown.later):
        gauges |= {entry: _grip_gauge(shown, entry) for entry in spec.gripper}
    return Drive(spec, size, gauges, _joints(shown, Drive(spec, size, gauges)), _speeds(names))


def _followed(follows: np.ndarray, names: Sequence[str], rate: float) -> ActionSpec | None:
    """If the state follows the actions in all but the grippers' entries, those are positions to go to."""
    named = grippers_among(names)
    others = [entry for entry in np.flatnonzero(~follows).tolist() if entry not in named]
    if are_motors(names):
        others = []
    if len(others) > (0 if named else len(follows) // 6):
        return None
    return ActionSpec("joint_absolute", "joints", rate, tuple(named or others))


def _speeds(names: Sequence[str]) -> tuple[int, ...]:
    return tuple(entry for entry, name in enumerate(names) if name.endswith(".vel"))


def _alike(action: Statistics, state: Statistics) -> np.ndarray:
    """The entries whose mean and spread in the actions are those in the state."""
    if any(name not in x or x[name].shape != action[name].shape for x in (action, state) for name in ("mean", "std")):
        return np.zeros(len(next(iter(action.values()))), bool)
    slack = 0.4 * np.maximum(state["std"], 0.25 * np.median(state["std"]))
    return (np.abs(action["mean"] - state["mean"]) < slack) & (np.abs(action["std"] - state["std"]) < slack)


def _range(statistics: Statistics) -> Bounds | None:
    if {"min", "max"} <= statistics.keys():
        low, high = statistics["min"], statistics["max"]
    elif {"mean", "std"} <= statistics.keys():
        low, high = (statistics["mean"] + x * statistics["std"] for x in (-4, 4))
    else:
        return None
    return Bounds(low, high, np.full(len(low), np.inf))


def _grip_gauge(shown: Demonstrations, entry: int) -> Gauge:
    """The entry of the state that follows the gripper's command best, and the command that led to each reading."""
    state, commands = shown.columns[keys.STATE][shown.later], shown.columns[keys.ACTION][shown.later - 1, entry]
    scores = np.abs((commands - commands.mean()) @ (state - state.mean(0))) / (state.std(0) + 1e-9)
    named = [
        i for i, x in enumerate(shown.names.get(keys.STATE, ())) if any(w in x for w in ("grip", "open", "finger"))
    ]
    readings = state[:, (index := int(max(named or range(len(scores)), key=scores.__getitem__)))]
    bins = np.digitize(readings, np.linspace(readings.min(), readings.max(), _READINGS))
    table = [[np.quantile(x[bins == i], 0.5, method="lower") for i in np.unique(bins)] for x in (readings, commands)]
    return Gauge(keys.STATE, index, table=np.array(table).tolist())


def _joints(shown: Demonstrations, drive: Drive) -> dict[int, Gauge]:
    """The joint that each of the arm's entries moves in step with, and by how much."""
    if drive.spec is not None and (drive.space, drive.spec.frame) == ("ee_delta", "base") and drive.hands:
        poses = shown.columns.get(drive.hand_key)
        if poses is None or not np.isfinite(poses).all() or poses[0].size != 16 * len(drive.hands):
            return {}
        places = ((own[axis], 16 * arm + 4 * axis + 3) for arm, own in enumerate(drive.hands) for axis in range(3))
        return {entry: Gauge(drive.hand_key, index) for entry, index in places}
    joints, found = shown.columns.get(keys.JOINT_POSITIONS), {}
    if joints is None or not drive.space.startswith("joint") or not np.isfinite(joints).all():
        return {}
    joints = joints.astype(float)
    for order, entry in enumerate(drive.arm):
        gauge, values = drive.gauges.get(entry), shown.columns[keys.ACTION][:, entry].astype(float)
        if gauge is not None:  # The state has no lag.
            values = shown.columns[gauge.key][:, gauge.index].astype(float)
        elif drive.relative:
            values = np.cumsum(values)
        own, others = (_about_episodes(x, shown.bounds) for x in (values[:, None], joints))
        fits = np.abs(own[:, 0] @ others) / (np.linalg.norm(own) * np.linalg.norm(others, axis=0) + 1e-12)
        index = order if gauge is None and order < len(fits) and fits[order] > 0.8 else int(fits.argmax())
        if fits[index] > 0.8:
            scale = np.sign(own[:, 0] @ others[:, index]) * np.linalg.norm(own) / np.linalg.norm(others[:, index])
            for unit in (1.0, np.degrees(1.0)) * (gauge is None):  # Lag blurs the scale.
                scale = np.sign(scale) * unit if abs(abs(scale) / unit - 1) < 0.25 else scale
            offset = 0.0 if drive.relative else np.median(values - scale * joints[:, index])
            found[entry] = Gauge(keys.JOINT_POSITIONS, index, float(scale), float(offset))
    return found


def _about_episodes(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    return np.concatenate([x - x.mean(0) for x in np.split(values, bounds[1:-1])])


def _reach(shown: Demonstrations, drive: Drive) -> Bounds | None:
    """A limit that the joint was recorded to pass is the model's mistake, and gives way."""
    if not drive.joints or (shown.robot is None and drive.space != "ee_delta"):
        return None
    low, high = np.full(drive.size, -np.inf), np.full(drive.size, np.inf)
    for entry, gauge in drive.joints.items():
        seen = shown.columns[gauge.key].reshape(shown.bounds[-1], -1)[:, gauge.index]
        if shown.robot is None or gauge.key == drive.hand_key:
            room = _ROOM + LAG * (1 + 2 * _WIDER) * np.abs(shown.columns[keys.ACTION][:, entry]).max()
            least, most = seen.min() - room, seen.max() + room
        else:
            least, most = shown.robot.joints[gauge.index].limits
        if least < most:
            ends = np.array([min(least, seen.min()), max(most, seen.max())])
            low[entry], high[entry] = sorted(gauge.scale * ends + gauge.offset)
    return Bounds(low, high, np.full(drive.size, np.inf))


def _unit(shown: Demonstrations, drive: Drive) -> str | None:
    """From the model's joints, or else from the size of the motors' smallest step."""
    if drive.joints and drive.space.startswith("joint"):
        scales = np.abs([x.scale for x in drive.joints.values()])
        for unit, size in [("radians", 1.0), ("degrees", np.degrees(1.0))]:
            if np.allclose(scales, size, rtol=1e-3):
                return unit
    if not are_motors(shown.names.get(keys.ACTION, ())) or not drive.gauges:
        return None
    readings = shown.columns[keys.STATE][:, [drive.gauges[entry].index for entry in drive.arm]].astype(float)
    gaps = [x for column in readings.T if len(x := np.diff(np.unique(column))) > 8]
    if not gaps or not all(np.abs(x / x.min() - np.rint(x / x.min())).max() < 0.1 for x in gaps):
        return None
    if all(abs(x.min() / _TICK - np.rint(x.min() / _TICK)) < 0.01 for x in gaps):
        return "degrees" if min(x.min() for x in gaps) > _TICK / 2 else None
    return "normalised" if _MOST_RADIANS < np.abs(readings).max() <= 100 else None
