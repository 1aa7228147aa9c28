"""LeRobot imports this package by its distribution's name, which makes anyview's policies and simulator known to it."""

import anyview.policies.hosts
import anyview.sim.lerobot_env  # noqa: F401
from anyview.policies.lerobot_data import follow_lerobot_train

follow_lerobot_train()
