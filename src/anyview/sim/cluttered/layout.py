"""What stands where in one episode of the cluttered world, and how it is lit."""

import colorsys
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from anyview.geometry.placement import direction, rigid
from anyview.sim.cluttered.patterns import random_texture
from anyview.sim.cluttered.solids import KINDS, UNTEXTURED, Solid, inside_out, primitive
from anyview.sim.scene import TABLE_HEIGHT
from anyview.sim.tasks.task import Task

Placed = tuple[Solid, np.ndarray]
"""With its base_from_solid."""

_TABLE, _FLOOR, _WALL = range(3)  # The textures. Furniture and some objects share the wall's.
_FEATURE = (0.008, 0.12)  # Metres across one check, dot or stripe of the table.
_OBJECTS, _OBJECT_SIZE = (3, 5), (0.02, 0.15)
_OTHER_HUE, _GREYISH = 1 / 12, 0.25  # A colour is unlike a target's if it is 30° away in hue, or less saturated.
_SCATTER = 0.12  # Metres beyond the task's own reach within which objects stand.
_BASE_RADIUS = 0.17
# The hand passes over what is lower than this, and only the open fingers need room. Else the whole hand does.
_LOW, _FINGERS, _HAND = 0.04, 0.05, 0.11
_HIDES = 2.0  # From the lowest camera, a thing hides the table for this many of its heights behind it.
_CANDIDATES = 256
_BEYOND_THE_CAMERAS = 1.25  # Metres from the workspace's centre.


@dataclass(frozen=True, eq=False)
class Light:
    towards: np.ndarray
    """The unit vector to the lamp."""
    direct: np.ndarray
    ambient: np.ndarray
    """Both are strengths of red, green and blue."""


@dataclass(frozen=True, eq=False)
class Layout:
    room: list[Placed]
    """The table first."""
    objects: list[Placed]
    textures: tuple[np.ndarray, ...]
    light: Light


def draw_layout(
    task: Task,
    landmarks: np.ndarray,
    hand: np.ndarray,
    targets: np.ndarray,
    rng: np.random.Generator,
    lab: np.random.Generator | None,
    fixed: bool,
) -> Layout:
    """Furnish an episode whose task's objects start at `landmarks` and have the (n 3) colours `targets`.

    The walls and furniture are the `lab`'s, if there is one. If `fixed`, they, the table and the floor never move.
    """
    steady = np.random.default_rng(0)
    placing, furnishing = steady if fixed else rng, lab or (steady if fixed else rng)
    corners, margin = task.corners[:, :2], task.extent + _SCATTER
    low, high = corners.min(0) - margin, corners.max(0) + margin

    feature = np.exp(rng.uniform(*np.log(_FEATURE)))
    count = int(np.clip(1.2 / feature, 8, 48))
    palette = np.array([_colour(rng, targets, x) for x in [(0.1, 0.35), (0.3, 0.7), (0.5, 0.9), (0.8, 1.0)]])
    textures = (
        random_texture(rng, 512, count, palette[:: rng.choice([-1, 1])]),
        random_texture(rng, 128, 8, np.array([_colour(rng, targets, x) for x in [(0.2, 0.45), (0.45, 0.8)]])),
        random_texture(furnishing, 128, 8, np.array([[0.65] * 3, [1.0] * 3])),
    )
    table, pose = _table(low, high, placing)
    floor = primitive("box", (5, 5, 0.01), (1, 1, 1), 16)
    room = [
        (replace(table, texture=_TABLE, tile=count * feature), pose),
        (
            replace(floor, texture=_FLOOR, tile=rng.uniform(1, 3)),
            _upright((*placing.uniform(-1, 1, 2), -TABLE_HEIGHT - 0.01), placing.uniform(0, 2 * np.pi)),
        ),
        *_walls_and_furniture(task.centre, targets, furnishing),
    ]
    objects = _objects(task.extent, landmarks[:, :2], hand[:2], rng.uniform(low, high, (_CANDIDATES, 2)), targets, rng)
    return Layout(room, objects, textures, _light(rng))


def _table(low: np.ndarray, high: np.ndarray, rng: np.random.Generator) -> Placed:
    """A top at any yaw that holds the robot's base and the rectangle from `low` to `high`, with a little to spare."""
    pose = _upright((0, 0, -0.025), rng.uniform(0, 2 * np.pi))
    middle, half = (low + high) / 2 @ pose[:2, :2], (high - low) / 2 @ np.abs(pose[:2, :2])
    start = np.minimum(middle - half, -_BASE_RADIUS) - rng.uniform(0, 0.15, 2)
    stop = np.maximum(middle + half, _BASE_RADIUS) + rng.uniform(0, 0.15, 2)
    top = primitive("box", (*(stop - start) / 2, 0.025), (1, 1, 1), 16)
    return top, pose @ rigid(None, (*(start + stop) / 2, 0))


def _walls_and_furniture(centre: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> list[Placed]:
    """The room, whose back wall is close behind the robot, and cabinets that stand about the table."""

    def box(half_sizes: ArrayLike, value: tuple[float, float], divisions: int) -> Solid:
        solid = primitive("box", half_sizes, _colour(rng, targets, value), divisions)
        return replace(solid, texture=_WALL, tile=rng.uniform(0.5, 2))

    half = np.array([1.8, rng.uniform(1.8, 2.2), 1.5])
    middle = (half[0] - rng.uniform(0.55, 0.8), 0, half[2] - TABLE_HEIGHT - 0.1)
    placed = [
        (inside_out(box(half, (0.6, 1.0), 16)), _upright((0, 0, 0), rng.uniform(-0.3, 0.3)) @ rigid(None, middle))
    ]
    for azimuth in np.radians(rng.uniform(-20, 20, 5) + np.array([-135, -80, 0, 80, 135])):
        half = rng.uniform((0.15, 0.2, 0.3), (0.3, 0.5, 0.9))
        middle = (_BEYOND_THE_CAMERAS + half[0], 0, half[2] - TABLE_HEIGHT)
        placed.append((box(half, (0.25, 0.9), 4), _upright(centre, azimuth) @ rigid(None, middle)))
    return placed


def _objects(
    extent: float,
    landmarks: np.ndarray,
    hand: np.ndarray,
    places: np.ndarray,
    targets: np.ndarray,
    rng: np.random.Generator,
) -> list[Placed]:
    """Each takes the first of the `places` at which it is out of the hand's way, and hides no landmark."""
    from_path = np.min([_distance_to_segment(places, *ends) for ends in combinations([hand, *landmarks], 2)], axis=0)
    from_landmarks = np.linalg.norm(places[:, None] - landmarks, axis=2).min(1)
    from_others = np.linalg.norm(places, axis=1) - _BASE_RADIUS
    objects = []
    for _ in range(rng.integers(*_OBJECTS, endpoint=True)):
        kind, size = KINDS[rng.integers(len(KINDS))], rng.uniform(*_OBJECT_SIZE)
        x, y, z = rng.permutation([size, *rng.uniform(max(_OBJECT_SIZE[0], size / 3), size, 2)]) / 2
        half = np.array({"box": (x, y, z), "sphere": (size / 2,) * 3}.get(kind, (max(x, y), max(x, y), z)))
        radius, height = np.hypot(x, y) if kind == "box" else half[0], 2 * half[2]
        beside = extent + (_FINGERS if height < _LOW else _HAND)
        spare = np.min([from_path - beside, from_landmarks - _HIDES * height, from_others], axis=0) - radius
        place = places[np.minimum(spare, 0).argmax()]
        from_others = np.minimum(from_others, np.linalg.norm(places - place, axis=1) - radius)
        solid = primitive(kind, half, _colour(rng, targets, (0.2, 1.0)))
        solid = replace(solid, texture=int(rng.choice([UNTEXTURED, _WALL])), tile=0.15)
        objects.append((solid, _upright((*place, half[2]), rng.uniform(0, 2 * np.pi))))
    return objects


def _light(rng: np.random.Generator) -> Light:
    warmth = rng.uniform(-0.08, 0.12) * np.array([1, 0, -1])
    towards = direction(rng.uniform(0, 2 * np.pi), np.radians(rng.uniform(35, 80)))
    return Light(towards, rng.uniform(0.3, 0.7) * (1 + warmth), rng.uniform(0.3, 0.55) * (1 - warmth / 2))


def _colour(rng: np.random.Generator, targets: np.ndarray, value: tuple[float, float]) -> tuple[float, float, float]:
    """Any colour within this range of brightness that cannot be taken for one of the task's."""
    hues = np.array([colorsys.rgb_to_hsv(*target)[0] for target in targets])
    while True:
        hue, saturation = rng.random(), rng.uniform(0, 0.85)
        if saturation < _GREYISH or np.abs((hues - hue + 0.5) % 1 - 0.5).min() > _OTHER_HUE:
            return colorsys.hsv_to_rgb(hue, saturation, rng.uniform(*value))


def _upright(position: ArrayLike, yaw: float) -> np.ndarray:
    return rigid(Rotation.from_euler("z", yaw).as_matrix(), position)


def _distance_to_segment(points: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    along = np.clip((points - start) @ (end - start) / max(np.sum((end - start) ** 2), 1e-12), 0, 1)
    return np.linalg.norm(points - start - along[:, None] * (end - start), axis=1)
