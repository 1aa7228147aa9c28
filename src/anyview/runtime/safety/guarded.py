"""A policy behind the safety layer, whether it runs here or on a server."""

import time
from abc import abstractmethod
from collections import deque
from collections.abc import Sequence
from statistics import median
from typing import Any

import numpy as np

from anyview.episode import keys
from anyview.errors import AnyviewError
from anyview.runtime.chunks import Chunked, Observation, UnsafeError, as_history
from anyview.runtime.drive import LAST_ACTION
from anyview.runtime.safety.demonstrated import USUAL_RATE
from anyview.runtime.safety.guard import Guard, Rules

_FIRST_DELAY, _DELAYS = 5.0, (2.0, 10.0)  # Seconds that a chunk may take: the first, and then at least and at most.
_SLOWER = 3.0  # How many times as long as usual it may take.
_HOLDING_STEPS = 4  # After these, a long chunk that only holds the arm makes way for another look.


class Guarded(Chunked):
    """Drives one arm. Call it once a control step with one observation, and `reset` it between episodes."""

    def __init__(self, rules: Rules, history: int, steps: int) -> None:
        super().__init__(history)
        self.limits, self._rules, self._steps = rules.limits, rules, steps
        self._guard = Guard(rules)
        self._reason: str | None = None
        self._delays: deque[float] = deque(maxlen=9)
        self._latest, self._patience = time.monotonic(), rules.max_delay or _FIRST_DELAY
        self._looked, self._commands_run = time.monotonic(), 0  # When the planner last ran, and the steps since.

    @property
    def status(self) -> dict[str, Any]:
        """`mode` and its `reason`, `moved`, `trusted`, and the same with the poses under `cameras`."""
        status = self._planner_status()
        if self._reason is None:
            return status
        cameras = {name: x | {"trusted": False} for name, x in status.get("cameras", {}).items()}
        held = {"mode": "holding", "reason": self._reason, "trusted": False, "cameras": cameras}
        return {"moved": False} | status | held

    def reset(self) -> None:
        super().reset()
        self._guard, self._reason = Guard(self._rules, self._guard), None

    def __call__(self, observation: Observation) -> np.ndarray:
        """The next command. Every observation is checked, and the model runs when a chunk is used up or dropped."""
        began, seen = time.monotonic(), self._copy(observation)
        if began - self._latest > self._patience:  # The caller has paused.
            self._actions.clear()
        if checked := not self._actions:
            self._require_sound(seen)
        self._history.append(seen)
        self._reason = self._guard.see(self._placed(seen))
        if self._reason or self._guard.changed:
            self._actions.clear()
        if not (self._actions or self._reason or checked):
            self._require_sound(seen)
        if not self._actions and (chunk := self._timely([dict(x) for x in self._history], began)) is not None:
            self._actions.extend(chunk[:_HOLDING_STEPS] if self.status["mode"] == "holding" else chunk)
        self._latest, self._commands_run = time.monotonic(), self._commands_run + 1
        return self._guard.limiter.limit(self._actions.popleft()) if self._actions else self._hold()

    def select_action(self, observation: Observation) -> np.ndarray:
        return self(observation)

    def plan(
        self, observation: Observation | Sequence[Observation], reset: bool = False, began: float | None = None
    ) -> np.ndarray:
        """The next chunk, (steps action), for a caller that runs it unwatched. A refused observation changes nothing.

        `reset` begins an episode, and `began` is the `time.monotonic` at which the observation came.
        """
        began = time.monotonic() if began is None else began
        history = [self._copy(x) for x in as_history(observation)[-(self._history.maxlen or 1) :]]
        for seen in history:
            self._require_sound(seen)
        if reset:
            self.reset()
        elif self._guard.limiter.is_elsewhere(history[-1], self._steps):  # openpi's clients do not say so.
            self._guard = Guard(self._rules, self._guard)
        self._reason = self._guard.see(self._placed(history[-1]), self._steps)
        self._commands_run = min(self._steps, _HOLDING_STEPS) if self._planner_status().get("mode") == "holding" else 0
        return self._commands(self._timely(history, began))

    @abstractmethod
    def _propose(self, history: list[dict[str, Any]]) -> np.ndarray:
        """The planner's chunk. It raises `UnsafeError` for the arm to be held."""

    @abstractmethod
    def _planner_status(self) -> dict[str, Any]: ...

    def _require_sound(self, observation: Observation) -> None:
        """Refuse an observation that cannot be planned from."""

    def _ahead_of_the_clock(self) -> float:
        """The seconds by which the commands since the last look outran real time. Only a simulator's can."""
        return self._commands_run / (self.limits.rate or USUAL_RATE) - (time.monotonic() - self._looked)

    def _placed(self, observation: Observation) -> Observation:
        """With the poses that the planner knows, where the observation has none."""
        poses = ((name, x["base_from_camera"]) for name, x in self._planner_status().get("cameras", {}).items())
        return {keys.extrinsics(name): np.array(x) for name, x in poses if x is not None} | dict(observation)

    def _timely(self, history: list[dict[str, Any]], began: float) -> np.ndarray | None:
        """The planner's chunk, or None if there is a reason to hold the arm."""
        if self._reason is not None:
            return None
        if np.isfinite(last := self._guard.limiter.last).all():
            history = [*history[:-1], history[-1] | {LAST_ACTION: last}]
        try:
            chunk = self._propose(history)
        except UnsafeError as error:
            self._reason = str(error)
            return None
        finally:
            self._looked, self._commands_run = time.monotonic(), 0
        delay, patience = time.monotonic() - began, self._patience
        self._delays.append(delay)
        self._patience = self._rules.max_delay or min(max(_SLOWER * median(self._delays), _DELAYS[0]), _DELAYS[1])
        if delay > patience and self.status["mode"] == "running":
            self._reason = (
                f"The chunk is stale: it took {delay:.1f} s, and {patience:.1f} s are allowed. "
                "For a policy that is always this slow, raise --max-delay."
            )
            return None
        return chunk

    def _commands(self, chunk: np.ndarray | None) -> np.ndarray:
        if chunk is None:
            return np.array([self._hold() for _ in range(self._steps)])
        return np.array([self._guard.limiter.limit(action) for action in chunk])

    def _hold(self) -> np.ndarray:
        try:
            return self._guard.limiter.hold()
        except AnyviewError as error:
            raise UnsafeError(f"{self._reason} {error}") from None
