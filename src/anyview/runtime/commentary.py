"""Tell the user what a running policy has found, once for each piece of news."""

import logging
import re
from collections.abc import Mapping
from typing import Any

log = logging.getLogger(__name__)


class Commentary:
    def __init__(self) -> None:
        self.held_steps = 0
        self._reasons: set[str] = set()  # Since the policy last drove, without their numbers.
        self._before: Mapping[str, Any] = {}

    def tell(self, status: Mapping[str, Any]) -> None:
        """Log what is new in a policy's `status`. Call it once a step."""
        before, self._before = self._before, status
        if status.get("moved") and not before.get("moved"):
            log.info("A camera has moved.")
        if (shifts := status.get("joint_shifts")) and not before.get("joint_shifts"):
            amounts = ", ".join(f"{name} by {degrees:+.0f}°" for name, degrees in shifts.items())
            log.warning("The motors were calibrated again since training. Their readings are corrected: %s.", amounts)
        for name in status.get("slipped", {}).keys() - before.get("slipped", {}).keys():
            log.warning(
                "Camera %r has slipped on its mount by %.0f°, which is allowed for.", name, status["slipped"][name]
            )
        if reason := status.get("reason"):
            self.held_steps += 1
            if (kind := re.sub(r"[-+\d.]+", "", reason)) not in self._reasons:
                log.warning("The arm is held. %s", reason)
            self._reasons.add(kind)
        elif self._reasons:
            log.info("The policy drives again.")
            self._reasons.clear()
