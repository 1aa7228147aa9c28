"""What the numbers in an action mean."""

from dataclasses import dataclass
from itertools import batched
from typing import Literal, get_args

from anyview.errors import require_choice, require_range

ActionSpace = Literal["ee_delta", "ee_absolute", "joint_delta", "joint_absolute"]
ActionFrame = Literal["base", "ee", "joints"]


@dataclass(frozen=True)
class ActionSpec:
    """What a dataset's actions mean.

    An end-effector action is xyz in metres and a rotation vector in radians, for one arm after another. A delta adds
    to the last command.
    """

    space: ActionSpace
    frame: ActionFrame
    """The axes that an end-effector action is written in."""
    rate: float
    """Actions a second."""
    gripper: tuple[int, ...] = ()
    """The entries that drive a gripper."""

    def pose_entries(self, size: int) -> list[list[int]]:
        """Return each arm's six entries of an end-effector action of this size, or nothing if they are not such."""
        entries = [entry for entry in range(size) if entry not in self.gripper]
        whole = self.space.startswith("ee") and not len(entries) % 6 and set(self.gripper) <= set(range(size))
        return [list(own) for own in batched(entries, 6)] if whole else []

    def __post_init__(self) -> None:
        require_choice("action space", self.space, get_args(ActionSpace))
        require_choice("action frame", self.frame, get_args(ActionFrame))
        require_range("The action rate in hertz", self.rate, 0.001)
        object.__setattr__(self, "gripper", tuple(self.gripper))
