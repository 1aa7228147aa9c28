"""LeRobot imports this package by the environment's type, also in its workers, which need load nothing else."""

import gymnasium

gymnasium.register("gym_anyview/Task-v0", "anyview.sim.lerobot_layout:ForLeRobot", order_enforce=False)
