"""Use a camera's pose from training only while its picture shows that it still stands there."""

import math
import time

import numpy as np

from anyview.calibration.methods.colour.scene import picture_shift
from anyview.calibration.recovery.rig import RecoveredRig
from anyview.cameras.calibration import Estimate
from anyview.cameras.lens import resize
from anyview.runtime.chunks import UnsafeError

_RECHECK = 0.5  # Seconds between two looks at one camera.
_FIX = (
    "Put it back. Or record a few episodes, run `anyview calibrate DATASET --json > FILE` and pass --calibration FILE. "
    "--no-check-cameras uses the stored pose regardless."
)


class StoredPose:
    """One fixed camera. If it stood in several places in training, the picture picks among them."""

    def __init__(self, rig: RecoveredRig, camera: str) -> None:
        self._camera, result = camera, rig.calibration.cameras[camera]
        groups = [(x.rgb, result.group_at(x.episode, x.frame)) for x in rig.references if x.camera == camera]
        self._places = [(rgb, group.estimate) for rgb, group in groups if group is not None]
        self.reset()

    @property
    def latest(self) -> Estimate:
        """The place that was last confirmed, or else the last in training."""
        return self._places[0][1]

    def reset(self) -> None:
        """The next picture must confirm a place."""
        self._due, self._confirmed = -math.inf, False

    def find(self, rgb: np.ndarray) -> Estimate:
        """The lens and pose for this picture. Raises an error if the camera has moved.

        A camera that has moved far shows nothing that it showed before, so an episode cannot begin on a picture that
        matches none. Later, such a picture is taken for a blocked view.
        """
        if time.monotonic() < self._due:
            return self.latest
        shifts = self._compare(rgb)
        if shifts:
            self._confirmed = False
            raise UnsafeError(
                f"Camera {self._camera!r} has moved since training: its picture has shifted by about "
                f"{min(shifts):.0f} pixels, so the checkpoint's pose is wrong. {_FIX}"
            )
        if not self._confirmed:
            raise UnsafeError(
                f"Camera {self._camera!r} shows too little of what it showed in training to confirm that it has not "
                f"moved, so the checkpoint's pose may be wrong. {_FIX}"
            )
        self._due = time.monotonic() + _RECHECK
        return self.latest

    def shows_a_place(self, rgb: np.ndarray) -> bool:
        """Tell whether the picture's background is that of a place from training, which then is the `latest`."""
        self._confirmed = False
        self._compare(rgb)
        return self._confirmed

    def _compare(self, rgb: np.ndarray) -> list[float]:
        """Confirm the place that the picture shows. If there is none, return its shifts from those that it is near."""
        shifts: list[float] = []
        for number, (reference, estimate) in enumerate(self._places):
            small = resize(rgb, size := (reference.shape[0], reference.shape[1]))
            shift = picture_shift(reference, small)
            if shift != 0 and (lens := estimate.lens) is not None and lens.distorts:
                # The reference is undistorted already if training read a copy from `calibrate --out`.
                shift = 0 if picture_shift(reference, lens.at_size(size).undistort(small[None])[0]) == 0 else shift
            if shift == 0:
                self._places.insert(0, self._places.pop(number))
                self._confirmed = True
                return []
            shifts += [] if shift is None else [shift]
        return shifts
