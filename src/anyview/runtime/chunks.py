"""One action a call, from something that plans several at a time."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from anyview.errors import AnyviewError

Observation = Mapping[str, Any]


class UnsafeError(AnyviewError):
    """The policy must not act on this observation. The safety layer holds the arm if it can."""


class Chunked(ABC):
    def __init__(self, history: int) -> None:
        self._actions: deque[np.ndarray] = deque()
        self._history: deque[Observation] = deque(maxlen=history)

    def reset(self) -> None:
        self._actions.clear()
        self._history.clear()

    def __call__(self, observation: Observation) -> np.ndarray:
        """The next action. The model runs only when the last chunk is used up."""
        if len(self._actions) < (self._history.maxlen or 1):
            self._history.append(self._copy(observation))
        if not self._actions:
            self._actions.extend(np.moveaxis(self.plan(self._history), -2, 0))
        return self._actions.popleft()

    select_action = __call__

    @abstractmethod
    def plan(self, observation: Observation | Sequence[Observation]) -> np.ndarray: ...

    @abstractmethod
    def _copy(self, observation: Observation) -> dict[str, Any]:
        """What `plan` needs of it. Camera drivers write over their arrays later."""


def as_history(observation: Observation | Sequence[Observation]) -> list[Observation]:
    return [observation] if isinstance(observation, Mapping) else list(observation)
