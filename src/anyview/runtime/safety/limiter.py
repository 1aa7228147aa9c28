"""Keep one arm's commands within its limits, and doubt a state that the arm cannot be in."""

from collections.abc import Mapping

import numpy as np

from anyview.episode import keys
from anyview.errors import AnyviewError
from anyview.geometry.poses import nearest_rotvec
from anyview.runtime.drive import LAST_ACTION
from anyview.runtime.safety.limits import LAG, Limits


class Limiter:
    """Limits one episode's commands.

    Give `read` each observation, and pass each command through `limit` or take it from `hold`.
    """

    def __init__(self, limits: Limits) -> None:
        self.limits, self._drive = limits, limits.drive
        self.last = np.full(self._drive.size, np.nan)
        """The last command, or before any where the arm stands. It is NaN where nothing tells."""
        self._state: np.ndarray | None = None
        self._sent: list[np.ndarray] = []
        self._joints = np.full(self._drive.size, np.nan)

    def read(self, observation: Mapping[str, np.ndarray], steps: int = 1) -> str | None:
        """Why the state is implausible, if it is. At most `steps` commands have run since the last observation."""
        state, sent, self._sent = observation.get(keys.STATE), self._sent, []
        reason = None if state is None else self._outside(state) or self._jumped(state, steps)
        if self._state is None:  # No reading has been believed yet, so no command so far has moved the arm.
            reading = self._drive.read(observation)
            sags = reason is not None and (np.abs(reading - self.last) <= LAG * self.limits.action.step).all()
            self.last = self.last if sags else reading
        elif reason is None and len(sent) > 1:
            self.last = self._reached(sent, self._drive.read(observation))
        if LAST_ACTION in observation:
            self.last = observation[LAST_ACTION].astype(float)
        if reason is None:
            self._state = np.empty(0) if state is None else np.array(state, float)
            for entry, joint in self._drive.joints.items():
                self._joints[entry] = joint.read(observation) if joint.key in observation else np.nan
        return reason

    def is_elsewhere(self, observation: Mapping[str, np.ndarray], steps: int) -> bool:
        """Whether the arm has been put somewhere new, as between episodes. A bad reading is zero, or comes alone."""
        state, bounds = observation.get(keys.STATE), self.limits.state
        if state is None or bounds is None or self._state is None or self._outside(state):
            return False
        away = np.abs(state - self._state) > steps * bounds.step
        if self._sent and self._drive.space == "joint_absolute":
            arm, reading = self._drive.arm, self._drive.read(observation)
            gaps = np.abs(np.array(self._sent) - reading)[:, arm] / self.limits.action.step[arm]
            if not (np.nan_to_num(gaps) > 2 * LAG).any(1).all():
                return False
            away = np.abs(state - self._state) > bounds.step
        return bool((away & (state != 0)).sum() > 1)

    def limit(self, action: np.ndarray) -> np.ndarray:
        """The nearest command that is allowed after the last one."""
        bounds, drive, last = self.limits.action, self._drive, self.last
        if np.shape(action) != last.shape or not np.isfinite(action).all():
            raise AnyviewError(f"An action is {drive.size} finite numbers, not {np.ravel(action).tolist()}.")
        command = np.clip(np.asarray(action, float), bounds.low, bounds.high)
        for turn in (x for x in drive.turns if np.isfinite(last[x]).all()):
            command[turn] = nearest_rotvec(command[turn], last[turn])
        command = np.fmin(np.fmax(command, last - bounds.step), last + bounds.step)  # These two pass over NaN.
        if drive.relative and (reach := self.limits.reach) is not None:
            lag = LAG * bounds.high
            down, up = np.minimum(reach.low + lag - self._joints, 0), np.maximum(reach.high - lag - self._joints, 0)
            command = np.fmin(np.fmax(command, down), up)
            self._joints += command
        return self._send(command)

    def hold(self) -> np.ndarray:
        """The command that keeps the arm where it was last told to be."""
        command, bounds, drive = self._drive.still({LAST_ACTION: self.last}), self.limits.action, self._drive
        if self._state is None and not drive.relative:  # It is the doubtful reading itself.
            low, high = (2 * bounds.low - bounds.high).min(), (2 * bounds.high - bounds.low).max()
            outside = (command < bounds.low) | (command > bounds.high)
            wild = (command < low) | (command > high) | (outside & (command == 0))
            if (reach := self.limits.reach) is not None:
                wild |= (command < reach.low) | (command > reach.high)
            if wild[drive.arm].any():
                raise AnyviewError("That reading may be false, so no command is sure to hold the arm.")
        return self._send(command)

    def _send(self, command: np.ndarray) -> np.ndarray:
        self.last = command
        self._sent.append(command)
        return command.astype(np.float32)

    def _outside(self, state: np.ndarray) -> str | None:
        if (bounds := self.limits.state) is None:
            return None
        bad, drive = ~((bounds.low <= state) & (state <= bounds.high)), self._drive
        bounded = drive.space.endswith("absolute") or np.isfinite(self._joints).any()
        if self._state is not None and bounded:  # What is no motor's then follows from commands within the limits.
            bad &= drive.tied(len(bad))
        if not bad.any():
            return None
        entry, unit = int(bad.argmax()), f", in {self.limits.unit}" * bool(self.limits.unit)
        return (
            f"In the state, {bounds.name(entry)} reads {state[entry]:.4g}, far from any demonstration. Bring it to "
            f"between {bounds.low[entry]:.4g} and {bounds.high[entry]:.4g}, and check that the robot reports in the "
            f"units and the order of the training data{unit}."
        )

    def _jumped(self, state: np.ndarray, steps: int) -> str | None:
        if (bounds := self.limits.state) is None or self._state is None:
            return None
        if not (bad := np.abs(state - self._state) > steps * bounds.step).any():
            return None
        entry = int(bad.argmax())
        return (
            f"In the state, {bounds.name(entry)} jumped from {self._state[entry]:.4g} to {state[entry]:.4g}, faster "
            "than it was told to move. Check that motor, or reset the policy if the arm was put there."
        )

    def _reached(self, sent: list[np.ndarray], reading: np.ndarray) -> np.ndarray:
        """The last command that was run, of a chunk that may have been run only in part."""
        arm = self._drive.arm
        gaps = np.nan_to_num(np.abs(np.array(sent) - reading)[:, arm] / self.limits.action.step[arm].clip(min=1e-12))
        worst = gaps.max(1, initial=0)
        return sent[-1] if worst[-1] <= LAG else sent[len(sent) - 1 - int(worst[::-1].argmin())]
