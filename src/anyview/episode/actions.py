"""What the numbers in an action mean."""

from dataclasses import dataclass
from typing import Literal, get_args

from anyview.errors import require_choice, require_range

ActionSpace = Literal["ee_delta", "ee_absolute", "joint_delta", "joint_absolute"]
ActionFrame = Literal["base", "ee", "joints"]


@dataclass(frozen=True)
class ActionSpec:
    """End-effector actions are xyz in metres and a rotation vector in radians. A delta adds to the last command."""

    space: ActionSpace
    frame: ActionFrame
    """The axes that an end-effector action is written in."""
    rate: float
    """Actions a second."""
    gripper: tuple[int, ...] = ()
    """The entries that drive a gripper."""

    def __post_init__(self) -> None:
        require_choice("action space", self.space, get_args(ActionSpace))
        require_choice("action frame", self.frame, get_args(ActionFrame))
        require_range("The action rate in hertz", self.rate, 0.001)
        object.__setattr__(self, "gripper", tuple(self.gripper))
