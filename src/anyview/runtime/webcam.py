"""Start tracking a webcam from the place in training that its first picture shows, if it shows one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from anyview.calibration.live.tracker import ColourTracker
from anyview.calibration.recovery.rig import RecoveredRig
from anyview.calibration.tracker import Lock
from anyview.episode import keys
from anyview.runtime.stored_pose import StoredPose


class WebcamTracker:
    """A pose that the robot gives holds until something speaks against it. One from training must be seen to."""

    def __init__(self, rig: RecoveredRig, camera: str, trained: np.ndarray | None, **options: bool) -> None:
        """`trained` is the camera's pose in training, where the rig has none. `options` are the `ColourTracker`'s."""
        self._rig, self._camera, self._trained, self._options = rig, camera, trained, options
        self._tracker: ColourTracker | None = None
        self._recalled = False

    def update(self, observation: Mapping[str, Any]) -> Lock:
        self._tracker = self._tracker or self._start(observation)
        lock = self._tracker.update(observation)
        return replace(lock, checked=True) if self._recalled and lock.basis == "given" else lock

    def _start(self, observation: Mapping[str, Any]) -> ColourTracker:
        rig, name, options = self._rig, self._camera, dict(self._options)
        assert rig.calibration.robot is not None
        if (hint := observation.get(keys.extrinsics(name))) is not None:
            options["hint_holds"] = True
        elif name in rig.posed:
            stored = StoredPose(rig, name)
            self._recalled = (
                stored.shows_a_place(observation.get(keys.raw(name), observation[keys.rgb(name)]))
                or options["hint_holds"]
            )
            hint, options["hint_holds"] = stored.latest.pose, self._recalled
        else:
            hint = self._trained
        hint = None if hint is None else np.array(hint, float)
        return ColourTracker(rig.calibration.robot, name, rig.appearances[name], hint, **options)
