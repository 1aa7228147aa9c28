"""How often each scripted expert succeeds at its first attempt, and how long it takes."""

import numpy as np
from timing import publish

from anyview.episode import keys
from anyview.sim.demonstrate import run_expert
from anyview.sim.env import ArmEnv, episode_seed
from anyview.sim.rig import parse_cameras
from anyview.sim.tasks import TASKS

EPISODES = 100

if __name__ == "__main__":
    figures = {}
    for task in TASKS:
        env = ArmEnv(task, parse_cameras("fixed", (8, 8)))
        runs = (
            (len(run_expert(env, episode_seed("train", 0, i))[keys.ACTION]), env.succeeded) for i in range(EPISODES)
        )
        lengths = [length for length, succeeded in runs if succeeded]
        figures[task] = {"episodes": EPISODES, "successes": len(lengths), "median_frames": np.median(lengths)}
    publish("experts", figures)
