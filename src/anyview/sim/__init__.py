"""The built-in MuJoCo simulator. Importing this registers `anyview/Lift-v0` with Gymnasium."""

import gymnasium

gymnasium.register("anyview/Lift-v0", entry_point="anyview.sim.env:ArmEnv", kwargs={"task": "lift"})
