"""Run a tracker beside the control loop, so that no step waits for a search."""

import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any, Protocol

from anyview.calibration.glance import Glance, shows_same_scene
from anyview.calibration.tracker import Lock
from anyview.cameras.failures import Failure
from anyview.episode import keys
from anyview.runtime.safety.outlook import SAME_PLACE

_SAME_DETAIL = 0.3  # The share of a picture's detail that stays exactly in place only if the camera does.
_USUAL = 0.008  # Seconds that are spent waiting even if the last pose would do.


class Follower(Protocol):
    def update(self, observation: Mapping[str, Any]) -> Lock: ...


class Background:
    """Gives a tracker one frame at a time on a thread of its own, and skips those that come while it is busy.

    Meanwhile its last pose holds only for pictures that show the scene as the frame of that pose did.
    """

    def __init__(self, tracker: Follower, camera: str, waits_first: bool = False) -> None:
        """With `waits_first`, the first frame gets its own lock however long that takes."""
        self._waits_first = waits_first
        self._tracker, self._camera, self._worker = tracker, camera, ThreadPoolExecutor(1, "anyview-tracker")
        self._job: tuple[Future[Lock], Glance] | None = None
        self._last: tuple[Lock, Glance] | None = None
        self._moved = False

    def update(self, observation: Mapping[str, Any], deadline: float) -> Lock:
        """Return a lock for this frame by the `deadline`, a `time.monotonic`. The frame must stay unchanged."""
        glance = Glance(observation[keys.rgb(self._camera)])
        if self._waits_first and self._last is None:
            self._last = self._tracker.update(observation), glance
            return self._last[0]
        for _ in range(2):  # An earlier frame's work may end first.
            if own := self._job is None:
                self._job = self._worker.submit(self._tracker.update, observation), glance
            assert self._job is not None
            job, seen = self._job
            if wait([job], min(deadline - time.monotonic(), _USUAL * own)).not_done and not self._stands(glance):
                wait([job], deadline - time.monotonic())
            if not job.done():
                break
            self._job = None
            self._last, self._moved = (job.result(), seen), self._moved or job.result().moved
            if own:
                return self._told(job.result())
        if self._last is None:
            return Lock(None, False, False, Failure.SEARCHING)
        last = self._last[0]
        if last.basis is None or self._stands(glance):
            return self._told(last)
        return self._told(Lock(last.base_from_camera, False, False, Failure.SEARCHING, zeros=last.zeros))

    def _told(self, lock: Lock) -> Lock:
        """Each move is reported once."""
        moved, self._moved = self._moved, False
        return replace(lock, moved=moved)

    def _stands(self, glance: Glance) -> bool:
        if self._last is None or self._last[0].basis is None:
            return False
        before = self._last[1]
        return shows_same_scene(before, glance, _SAME_DETAIL) or glance.keeps(before.edges) > SAME_PLACE
