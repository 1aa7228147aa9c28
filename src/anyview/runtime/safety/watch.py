"""Notice, from its pictures alone, that a camera is blind or frozen or has moved."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from anyview.calibration.glance import Glance, are_widespread, has_stood, near_depth, sampled_depth
from anyview.calibration.methods.colour.scene import Scene, match_scenes
from anyview.episode import keys
from anyview.episode.observation import gripper_positions
from anyview.geometry.projection import in_picture, project
from anyview.runtime.safety.outlook import NEW_POSE, SAME_PLACE, Outlook, differ

Observation = Mapping[str, np.ndarray]
Move = Literal["holds", "followed", "borne"]

_FLAT, _DARK = 2.0, 16  # Grey levels: the contrast of a covered lens, and the brightest of a black picture.
_LEAST_DEPTH = 0.05  # The share of the pixels.
_FROZEN_SECONDS, _FROZEN_TRAVEL = 0.15, 0.5  # The travel is in steps at the speed cap.
_PROOF_TRAVEL = 1.0  # A camera that shows the same scene after this much is not on the arm.
_LEFT, _NEARBY = 0.3, 0.85  # After a knock, fewer than these shares of the cells and of the edges are in place.
_BEARABLE = 0.03  # The share of its width by which a picture may drift.


@dataclass(frozen=True, eq=False)
class CameraRules:
    """What a policy asks of one camera."""

    outlook: Outlook = field(default_factory=Outlook)
    reads_depth: bool = False
    move: Move = "holds"
    """What a move does: it holds the arm, or the tracker follows it, or the policy bears it."""
    stands: bool = False
    """Whether the camera is known not to ride on the arm. If not, its pictures must show that first."""
    as_trained: bool = False
    """Whether it must stand in one of its places from training."""


class Watch:
    """One camera through one episode."""

    def __init__(self, name: str, rules: CameraRules, rate: float) -> None:
        self.name, self._rules, self._rate = name, rules, rate
        self.changed = False
        """Whether the latest frame shows the scene from another place, or at another depth, than the one before."""
        self._streams = {"picture": _Stream(), "depth": _Stream()}
        self.stands, self._in_place, self._near = rules.stands, False, 0.0
        self._pose: np.ndarray | None = None
        self._anchor: _Anchor | None = None

    def see(self, observation: Observation, glance: Glance, state: np.ndarray, steps: int) -> str | None:
        """Why the policy cannot act on this frame, if it cannot. `state` is in steps at the speed cap."""
        self.changed, outlook, samples = False, self._rules.outlook, {"picture": glance.sample}
        if glance.contrast < min(_FLAT, outlook.contrast / 2) or glance.thumbnail.max() < min(_DARK, outlook.contrast):
            return f"Camera {self.name!r} is blind: its picture is blank. Is the lens covered, or the light off?"
        if self._rules.reads_depth and (depth := observation.get(keys.depth(self.name))) is not None:
            samples["depth"] = sample = sampled_depth(depth)
            if np.count_nonzero(sample) < min(_LEAST_DEPTH, outlook.coverage / 2) * sample.size:
                return f"Camera {self.name!r} is blind: its depth is almost empty. Is it covered, or too near or far?"
            before, self._near = self._near, near_depth(sample)
            self.changed = bool(before) and not before / 2 < self._near < 2 * before
        for what, sample in samples.items():
            if self._is_frozen(self._streams[what], sample, observation, state, steps):
                return f"Camera {self.name!r} is frozen: its {what} stayed exactly the same while the arm moved."
        return None if self._rules.move == "borne" else self._moved(observation, glance, state, steps)

    def _is_frozen(
        self, stream: _Stream, sample: np.ndarray, observation: Observation, state: np.ndarray, steps: int
    ) -> bool:
        """A simulator's picture has no noise, so it also stays the same while the arm is out of view."""
        if not np.array_equal(sample, stream.sample):
            stream.sample, stream.state, stream.steps, stream.frozen = sample, state, 0, False
            return False
        stream.steps += steps
        travel, in_view = np.abs(state - stream.state).max(initial=0), self._shows_hand(observation)
        if in_view is False:
            stream.state = state
        elif travel > _FROZEN_TRAVEL + (0 if in_view else 2 * self._rules.outlook.unseen):
            stream.frozen |= stream.steps >= _FROZEN_SECONDS * self._rate
        return stream.frozen

    def _shows_hand(self, observation: Observation) -> bool | None:
        """Whether every hand is in the picture, or none is. Otherwise nothing is known of the one that moved."""
        intrinsics, pose = (observation.get(key(self.name)) for key in (keys.intrinsics, keys.extrinsics))
        if intrinsics is None or pose is None or (grippers := gripper_positions(observation)) is None:
            return None
        shown = in_picture(*project(grippers, intrinsics, pose), observation[keys.rgb(self.name)].shape)
        return bool(shown[0]) if shown.all() == shown.any() else None

    def _moved(self, observation: Observation, glance: Glance, state: np.ndarray, steps: int) -> str | None:
        rules, anchor, rgb = self._rules, self._anchor, observation[keys.rgb(self.name)]
        pose = observation.get(keys.extrinsics(self.name))
        if rules.as_trained and not self._in_place:
            if rules.outlook.rules_out(glance, pose):
                return (
                    f"Camera {self.name!r} does not stand where it did in training, and this policy learned from "
                    "there alone. Put it back. If only the scene is new, pass --no-check-cameras."
                )
            self._in_place = True
        told = pose is not None and (self._pose is None or differ(pose, self._pose, NEW_POSE))
        if pose is not None and told:
            if rules.move == "holds" and not rules.as_trained and rules.outlook.refutes(glance, pose):
                return (
                    f"Camera {self.name!r} is given its pose from training, but shows another view. Put it back, or "
                    "calibrate it again. If only the scene is new, pass --no-check-cameras."
                )
            self._pose = pose
        resized = anchor is not None and anchor.first.thumbnail.shape != glance.thumbnail.shape
        if anchor is None or resized or (told and not rules.as_trained):
            self._anchor = _Anchor(rgb, glance, state)
            return None
        if not self.stands:  # With two arms, over half of the entries take in both.
            if len(state) and np.sort(np.abs(state - anchor.state))[(len(state) - 1) // 2] > _PROOF_TRAVEL:
                self.stands, self._anchor = has_stood(anchor.first, glance), _Anchor(rgb, glance, state)
            return None
        if not anchor.has_moved(rgb, glance, steps / self._rate):
            return None
        if rules.move == "followed":
            self.changed, self._anchor = True, _Anchor(rgb, glance, state)
            return None
        return (
            f"Camera {self.name!r} has moved, or its view is blocked, and nothing gives its new pose. "
            "Put it back, or clear its view."
        )


@dataclass
class _Stream:
    """The last picture that differed from the one before it."""

    sample: np.ndarray = field(default_factory=lambda: np.empty(0))
    state: np.ndarray = field(default_factory=lambda: np.empty(0))
    steps: int = 0
    frozen: bool = False


class _Anchor:
    """The scene as a standing camera has shown it. A knock changes it all at once, and a drift shifts its corners."""

    def __init__(self, rgb: np.ndarray, glance: Glance, state: np.ndarray) -> None:
        self.first, self.state, self._rgb = glance, state, rgb
        self._last, self._steady = glance, glance.textured
        self._waited, self._drifted = 0.0, False

    def has_moved(self, rgb: np.ndarray, glance: Glance, seconds: float) -> bool:
        alike = glance.likeness(self._last)
        gone = alike[self._steady].sum() < _LEFT * self._steady.sum() and are_widespread(self._steady)
        if gone and glance.keeps(self._last.edges) < _NEARBY:
            return True  # Nothing is learned from this picture, so the next is held against the old scene too.
        self._last, self._steady = glance, glance.textured & (alike | gone)
        self._waited += seconds
        if self._waited >= 1:
            near = glance.keeps(self.first.edges) > SAME_PLACE
            match = None if near else match_scenes(Scene(self._rgb), Scene(rgb))
            self._waited, self._drifted = 0.0, match is not None and match.shift > _BEARABLE
        return self._drifted
