"""The hosts, as LeRobot policies, and their checkpoints."""

from typing import Literal

PolicyName = Literal["compact", "act", "diffusion", "smolvla", "pi05", "flowmatch", "groot"]
Size = Literal["small", "full"]
