"""Stored states, drawn again from anyview's camera sets or from the scene's own cameras."""

import numpy as np

from anyview.episode import keys
from anyview.sim.arm import ACTIONS
from anyview.sim.base import Observation
from anyview.sim.rig import CAMERA_SETS, OWN, WRIST, SimCamera, parse_cameras, split_placements
from anyview.sim.robosuite.filmed import FilmedScene
from anyview.sim.robosuite.scene import Scene
from anyview.sim.settings import SimSettings


def replay(scene: Scene, qpos: np.ndarray, cameras: tuple[SimCamera, ...], seed: int) -> Observation:
    """The cameras' columns. No physics runs, so the pictures are of the states exactly as they were stored."""
    env = _Replay(scene, qpos, cameras)
    frames = [env.reset(seed=seed)[0]]
    for row in qpos[1:]:
        scene.pose(row)
        frames.append(env.observe())
    return {key: np.stack([frame[key] for frame in frames]) for key in frames[0].keys() - {keys.STATE}}


def cameras_in(scene: Scene, text: str, size: tuple[int, int]) -> tuple[SimCamera, ...]:
    """Each part of `text` is a camera set, `wrist`, `own`, or the name of one of the scene's cameras."""
    parts = split_placements(text)
    sets = [part for part in parts if part in (*CAMERA_SETS, WRIST, OWN)]
    named = [part for part in parts if part not in sets]
    for name in named:
        scene.field_of_view(name)  # Refuses an unknown one.
    own = [SimCamera(name, WRIST if scene.mount(name) == WRIST else OWN, size) for name in named]
    return (*(parse_cameras(",".join(sets), size) if sets else ()), *own)


class _Replay(FilmedScene):
    actions = ACTIONS["ee_delta"]
    draws_sites = False  # A stored scene may show the markers that guided its demonstrator.

    def __init__(self, scene: Scene, qpos: np.ndarray, cameras: tuple[SimCamera, ...]) -> None:
        scene.pose(qpos[0])
        self._show(scene)
        self.robot = scene.robot
        super().__init__(cameras, SimSettings())

    def _start(self, rng: np.random.Generator, look: np.random.Generator | None) -> None:
        """The scene is as it was stored."""

    def act(self, action: np.ndarray) -> None:
        raise NotImplementedError

    def express(self, delta: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _is_success(self) -> bool:
        return False
