"""What a camera showed in the demonstrations."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from anyview.control.safety.glance import Glance, are_widespread, near_depth, sampled_depth

SAME_PLACE, ELSEWHERE = 0.6, 0.35
"""The shares of a place's edges above which a picture is from there, and below which it is not."""
_MOST_PLACES, _MOST_SWATCHES = 4, 24
_SAME_POSE = 0.1  # Metres, and about as many radians.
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

        read = {"swatches": tuple(map(np.array, fields["swatches"])), "places": tuple(map(place, fields["places"]))}
        return cls(
            **fields | read | {"depth": fields["depth"] and tuple(fields["depth"]), "base_from_camera": pose(fields)}
        )


def outlook_of(episodes: Sequence[Sequence[Shot]], may_stand: bool) -> Outlook:
    """From a few frames of each of some episodes. `may_stand` is false of a camera that is known to ride on the arm."""
    shots = [shot for episode in episodes for shot in episode]
    depths = [sampled_depth(x.depth) for x in shots if x.depth is not None]
    near = [x for x in map(near_depth, depths) if x]
    alike = [(a, b) for own in episodes for a, b in combinations(own, 2) if (a.glance.sample == b.glance.sample).all()]
    return Outlook(
        contrast=min(x.glance.contrast for x in shots),
        depth=(min(near), max(near)) if near else None,
        coverage=min((np.count_nonzero(x) / x.size for x in depths), default=1.0),
        unseen=max((float(np.abs(a.state - b.state).max(initial=0)) for a, b in alike), default=0.0),
        swatches=tuple(x.glance.swatch for x in shots[:: 1 + len(shots) // _MOST_SWATCHES]),
        places=_places(list(episodes)[::-1]) if may_stand else (),
        base_from_camera=_last_pose(episodes) if may_stand else None,
    )


def _listed(pose: np.ndarray | None) -> list[list[float]] | None:
    return None if pose is None else pose.tolist()


def _last_pose(episodes: Sequence[Sequence[Shot]]) -> np.ndarray | None:
    """None for a camera that was moved for each episode."""
    poses = [x[-1].base_from_camera for x in episodes if x[-1].base_from_camera is not None][-2:]
    return poses[-1] if poses and np.abs(poses[0] - poses[-1]).max() < _SAME_POSE else None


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
