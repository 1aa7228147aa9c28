"""What a camera showed in the demonstrations."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from anyview.calibration.glance import Glance, are_widespread, near_depth, sampled_depth, shows_same_scene
from anyview.geometry.poses import apart

SAME_PLACE = 0.6
"""The share of a place's edges above which a picture is from there."""
_ELSEWHERE, _SHIFTED = 0.15, 0.2  # It is not from there below this share, or if a shift adds this much to it.
NEW_POSE = 0.01, np.radians(1)
"""By how much a reported pose must change to be news."""
_SAME_POSE = 0.05, np.radians(5)
_MOST_PLACES, _MOST_SWATCHES = 4, 24
_STEADY_CELLS = 0.3
_STEADY = 0.85  # The share of the pictures that an edge of the scene is in.


@dataclass(frozen=True, eq=False)
class Shot:
    """One frame of a demonstration."""

    glance: Glance
    state: np.ndarray
    """In steps at the speed cap."""
    depth: np.ndarray | None = None
    base_from_camera: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Place:
    """Somewhere that a camera stood, told by the edges that stayed put."""

    edges: np.ndarray
    base_from_camera: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Outlook:
    contrast: float = np.inf
    """The least of any picture."""
    depth: tuple[float, float] | None = None
    """The least and the greatest distance of the nearest things, in metres."""
    coverage: float = 1.0
    """The least share of pixels with a depth."""
    unseen: float = 0.0
    """The furthest that the arm moved with no change in the picture, in steps at the speed cap."""
    swatches: tuple[np.ndarray, ...] = ()
    places: tuple[Place, ...] = ()
    """The latest first. There are none if the camera rode on the arm or stood in many."""
    base_from_camera: np.ndarray | None = None
    """Where it was left standing, if that is known."""
    stands: bool = False
    """Whether it stood still through the episodes."""
    poses: int = 0
    """How many different poses the data give it."""

    @property
    def roams(self) -> bool:
        """Whether a policy has learned to bear its moves."""
        return not self.stands or self.poses > _MOST_PLACES

    def rules_out(self, glance: Glance, pose: np.ndarray | None) -> bool:
        """Whether the camera is surely in none of its places. What blocks its view hides edges, and shifts none."""
        place, kept = self.place_of(glance)
        if place is not None:
            return kept < _ELSEWHERE or (kept < SAME_PLACE and glance.keeps_shifted(place.edges) > kept + _SHIFTED)
        only = self.base_from_camera if self.poses == 1 else None
        return pose is not None and only is not None and differ(pose, only, _SAME_POSE)

    def refutes(self, glance: Glance, pose: np.ndarray) -> bool:
        """Whether this is a pose from training, such as an old file holds, and the picture is not from there."""
        there = tuple(
            x for x in self.places if x.base_from_camera is not None and not differ(pose, x.base_from_camera, NEW_POSE)
        )
        return bool(there) and Outlook(places=there).rules_out(glance, None)

    def place_of(self, glance: Glance) -> tuple[Place | None, float]:
        """The place that the picture is most like, and the share of its edges that the picture keeps."""
        scores = [(x, glance.keeps(x.edges)) for x in self.places if x.edges.shape == glance.edges.shape]
        return max(scores, key=lambda pair: pair[1], default=(None, 0.0))

    def as_dict(self) -> dict[str, Any]:
        places = [
            {
                "shape": x.edges.shape,
                "edges": np.packbits(x.edges).tobytes().hex(),
                "base_from_camera": _listed(x.base_from_camera),
            }
            for x in self.places
        ]
        swatches = np.round(np.array(self.swatches, float), 3).tolist()
        return vars(self) | {"swatches": swatches, "places": places, "base_from_camera": _listed(self.base_from_camera)}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Outlook:
        def place(own: dict[str, Any]) -> Place:
            bits = np.unpackbits(np.frombuffer(bytes.fromhex(own["edges"]), np.uint8))[: np.prod(own["shape"])]
            return Place(bits.view(bool).reshape(own["shape"]), pose(own))

        def pose(own: dict[str, Any]) -> np.ndarray | None:
            return None if own["base_from_camera"] is None else np.array(own["base_from_camera"])

        read: dict[str, Any] = {
            "depth": fields["depth"] and tuple(fields["depth"]),
            "swatches": tuple(map(np.array, fields["swatches"])),
            "places": tuple(map(place, fields["places"])),
            "base_from_camera": pose(fields),
        }
        return cls(**fields | read)


def outlook_of(episodes: Sequence[Sequence[Shot]], may_stand: bool) -> Outlook:
    """Describe a camera by a few frames of each of some episodes.

    `may_stand` is false of a camera that is known to ride on the arm.
    """
    shots = [shot for episode in episodes for shot in episode]
    depths = [sampled_depth(x.depth) for x in shots if x.depth is not None]
    near = [x for x in map(near_depth, depths) if x]
    alike = [(a, b) for own in episodes for a, b in combinations(own, 2) if (a.glance.sample == b.glance.sample).all()]
    stands = may_stand and np.mean([_stands(x) for x in episodes]) >= 0.5
    poses = [x[-1].base_from_camera for x in episodes if stands and x[-1].base_from_camera is not None]
    repeats = [any(not differ(pose, x, _SAME_POSE) for x in poses[:i]) for i, pose in enumerate(poses)]
    return Outlook(
        contrast=min(x.glance.contrast for x in shots),
        depth=(min(near), max(near)) if near else None,
        coverage=min((np.count_nonzero(x) / x.size for x in depths), default=1.0),
        unseen=max((float(np.abs(a.state - b.state).max(initial=0)) for a, b in alike), default=0.0),
        swatches=tuple(x.glance.swatch for x in shots[:: 1 + len(shots) // _MOST_SWATCHES]),
        places=_places(list(episodes)[::-1]) if stands else (),
        base_from_camera=poses[-1] if poses and (len(poses) == 1 or any(repeats)) else None,
        stands=bool(stands),
        poses=repeats.count(False),
    )


def _listed(pose: np.ndarray | None) -> list[list[float]] | None:
    return None if pose is None else pose.tolist()


def differ(first: np.ndarray, second: np.ndarray, tolerance: tuple[float, float]) -> bool:
    """Whether two poses are further apart than these metres or these radians."""
    return not np.array_equal(first, second) and bool(np.greater(apart(first, second, np.zeros(3)), tolerance).any())


def _stands(episode: Sequence[Shot]) -> bool:
    """Whether detail all over the picture stays put from its first frame to each of the others."""
    return all(shows_same_scene(episode[0].glance, x.glance, _STEADY_CELLS) for x in episode[1:])


def _places(episodes: list[Sequence[Shot]]) -> tuple[Place, ...]:
    """All episodes are tried as one place first, since a table may look different in each."""
    if (only := _place(episodes)) is not None:
        return (only,)
    places: list[Place] = []
    while episodes and len(places) < _MOST_PLACES:
        if (seed := _place(episodes[:1])) is None:
            break
        there = [x for x in episodes if np.median([shot.glance.keeps(seed.edges) for shot in x]) > SAME_PLACE]
        if len(there) < 2 or (place := _place(there)) is None:
            break
        places.append(place)
        episodes = [x for x in episodes if not any(x is other for other in there)]
    return () if episodes else tuple(places)


def _place(episodes: Sequence[Sequence[Shot]]) -> Place | None:
    """None unless the edges that stay put are in every one of the pictures."""
    glances = [shot.glance for episode in episodes for shot in episode]
    near, exact = (np.mean([getattr(x, name) for x in glances], axis=0) for name in ("near_edges", "edges"))
    edges = (near >= _STEADY) & (exact >= 0.5)
    if not are_widespread(edges) or min(x.keeps(edges) for x in glances) < SAME_PLACE:
        return None
    poses = (shot.base_from_camera for episode in episodes for shot in episode[::-1])
    return Place(edges, next((x for x in poses if x is not None), None))
