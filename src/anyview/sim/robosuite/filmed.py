"""The camera rig on a robosuite scene, whether the scene runs or is replayed."""

from string import digits

import numpy as np

from anyview.sim.base import Observation, SimEnv
from anyview.sim.rig import OWN, SimCamera
from anyview.sim.robosuite.painter import Painter
from anyview.sim.robosuite.scene import Scene

_USUAL = {"scene": ("agentview", "robot0_agentview_center"), "wrist": ("robot0_eye_in_hand",)}


class FilmedScene(SimEnv):
    smooth, draws_sites = True, True

    def _show(self, scene: Scene) -> None:
        """Call it before `__init__`, and whenever there is a new model."""
        self.scene = scene
        self._painter: Painter | None = None
        scene.pose()
        self.state_names, self.workspace = scene.state_names, scene.workspace()

    def senses(self) -> Observation:
        return self.scene.senses()

    def landmarks(self) -> np.ndarray:
        return self.scene.objects_near(self.workspace.centre)

    def _draw(self, camera: int, base_from_camera: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self._painter = self._painter or Painter(self.scene, self.cameras, self.smooth, self.draws_sites)
        return self._painter(self.cameras[camera], base_from_camera)

    def _own_camera(self, camera: SimCamera) -> tuple[np.ndarray, float]:
        name = self._own_name(camera)
        field_of_view = self.scene.field_of_view(name)
        return np.linalg.inv(self._in_base(camera, np.eye(4))) @ self.scene.base_from_camera(name), field_of_view

    def _in_base(self, camera: SimCamera, pose: np.ndarray) -> np.ndarray:
        """One of the scene's own cameras may be fixed to the room while the base drives, or to another arm."""
        if camera.placement == OWN:
            return self.scene.base_from_body(int(self.scene.model.camera(self._own_name(camera)).bodyid[0])) @ pose
        return super()._in_base(camera, pose)

    def _own_name(self, camera: SimCamera) -> str:
        usual = _USUAL.get(camera.name.rstrip(digits), ())
        return next((x for x in usual if x in self.scene.cameras), camera.name)
