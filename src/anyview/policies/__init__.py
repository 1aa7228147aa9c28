"""The hosts, as LeRobot policies, and their checkpoints."""

from typing import Literal

PolicyName = Literal["compact"]
Size = Literal["small", "full"]
