"""Notice, from its pictures alone, that a camera is blind or frozen or has moved."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from anyview.calibration.methods.colour.scene import Scene, match_scenes
from anyview.calibration.twists import apart
from anyview.control.safety.glance import Glance, are_widespread, near_depth, sampled_depth
from anyview.control.safety.outlook import ELSEWHERE, SAME_PLACE, Outlook
from anyview.episode import keys

Observation = Mapping[str, np.ndarray]
Move = Literal["holds", "followed", "borne"]

_FLAT, _DARK = 2.0, 16  # Grey levels: the contrast of a covered lens, and the brightest of a black picture.
_LEAST_DEPTH = 0.05  # The share of the pixels.
_FROZEN_SECONDS, _FROZEN_TRAVEL = 0.15, 1.5  # The travel is in steps at the speed cap.
_PROOF_TRAVEL = 6.0  # A camera that shows the same scene after this much is not on the arm.
_MEMORY = 0.3  # Seconds in which an edge comes to count as the scene's.
_BEARABLE = 0.03  # The share of its width by which a picture may drift.
_NEW_POSE = 0.01, np.radians(1)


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
        self._stands, self._in_place, self._near = rules.stands, False, 0.0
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
        needed = keys.intrinsics(self.name), keys.extrinsics(self.name), keys.EE_POSE
        if any(key not in observation for key in needed):
            return None
        intrinsics, pose, hand = (observation[key] for key in needed)
        (u, v, z), (height, width, _) = (
            intrinsics @ pose[:3, :3].T @ (hand[:3, 3] - pose[:3, 3]),
            observation[keys.rgb(self.name)].shape,
        )
        return bool(0 < u < z * width and 0 < v < z * height)

    def _moved(self, observation: Observation, glance: Glance, state: np.ndarray, steps: int) -> str | None:
        rules, anchor, rgb = self._rules, self._anchor, observation[keys.rgb(self.name)]
        if rules.as_trained and not self._in_place:
            place, kept = rules.outlook.place_of(glance)
            if place is not None and _has_left(place.edges, glance, kept):
                return (
                    f"Camera {self.name!r} does not stand where it did in training, and this policy learned from "
                    "there alone. Put it back. If only the scene is new, pass --no-check-cameras."
                )
            self._in_place = True
        pose = observation.get(keys.extrinsics(self.name))
        told = pose is not None and (
            self._pose is None or np.greater(apart(pose, self._pose, np.zeros(3)), _NEW_POSE).any()
        )
        if told:
            self._pose = pose
        if anchor is None or anchor.edges.shape != glance.edges.shape or (told and not rules.as_trained):
            self._anchor = _Anchor(rgb, glance, state)
            return None
        if not self._stands:
            travel = np.sort(np.abs(state - anchor.state))[-2:-1].sum()  # The most may be the gripper's.
            if travel > _PROOF_TRAVEL:
                self._stands = are_widespread(anchor.first) and glance.keeps(anchor.first) > SAME_PLACE
                self._anchor = _Anchor(rgb, glance, state)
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
    """The scene as a standing camera has shown it. A knock loses its edges at once, and a drift shifts its corners."""

    def __init__(self, rgb: np.ndarray, glance: Glance, state: np.ndarray) -> None:
        self.first, self.state, self._rgb = glance.edges, state, rgb
        self.edges = glance.edges
        self._steadiness = glance.near_edges.astype(np.float32)
        self._waited, self._drifted = 0.0, False

    def has_moved(self, rgb: np.ndarray, glance: Glance, seconds: float) -> bool:
        kept = glance.keeps(self.edges)
        if kept < SAME_PLACE and are_widespread(self.edges) and _has_left(self.edges, glance, kept):
            return True  # Nothing is learned from this picture, so it goes on being compared with the old scene.
        self._steadiness += min(seconds / _MEMORY, 0.5) * (glance.near_edges - self._steadiness)
        self.edges = glance.edges & (self._steadiness > 0.75)
        self._waited += seconds
        if self._waited >= 1:
            match = None if glance.keeps(self.first) > SAME_PLACE else match_scenes(Scene(self._rgb), Scene(rgb))
            self._waited, self._drifted = 0.0, match is not None and match.shift > _BEARABLE
        return self._drifted


def _has_left(edges: np.ndarray, glance: Glance, kept: float) -> bool:
    """Something in front of the camera hides some edges, but does not shift them."""
    return kept < ELSEWHERE / 2 or (kept < SAME_PLACE and glance.keeps_shifted(edges) > kept + 0.2)
