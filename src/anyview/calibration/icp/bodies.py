"""What the robot looks like, as far as is known: points on its surface, on parts that move with the recording."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

from anyview.episode.motion import Motion
from anyview.geometry.placement import rigid
from anyview.robots.model import Pose, Robot, Shape
from anyview.robots.surfaces import Surface, shape_surface, thin

BodyKind = Literal["model", "joint origins", "gripper", "background"]
SPACING = 0.012
_LINK_RADIUS = 0.06
_SHORTEST_LINK, _LONGEST_LINK = 0.02, 2.0


@dataclass(frozen=True, eq=False)
class Body:
    kind: BodyKind
    parts: tuple[Surface, ...]
    """Each in its own axes."""
    place: Callable[[Motion], np.ndarray]
    """Gives base_from_part, (t parts 4 4)."""
    slack: float
    """Metres by which the real surface may differ from this one, point by point."""
    growth: float = 0.0
    """Metres by which a whole part may be too thick or thin."""
    position_std: float = 0.0
    """The standard error, in metres, of where the whole body sits."""
    readings: float = np.inf
    """The most independent measurements that it can give. Errors in a rough shape repeat from pixel to pixel."""
    _thinned: dict[float, Body] = field(default_factory=dict, init=False)

    @property
    def is_guess(self) -> bool:
        """Whether it is only a rough idea of a hand, which can start a search but not judge a pose."""
        return self.slack > 0.02

    @cached_property
    def part_of(self) -> np.ndarray:
        """For each point of the parts, in order, its part's number."""
        return np.repeat(np.arange(len(self.parts)), [len(part) for part in self.parts])

    @cached_property
    def own_normals(self) -> np.ndarray:
        return np.concatenate([part.normals for part in self.parts])

    def posed(self, base_from_parts: np.ndarray) -> Surface:
        """The whole surface in each frame, (t n 3)."""
        moved = [part.moved(base_from_parts[:, i]) for i, part in enumerate(self.parts)]
        return Surface(np.concatenate([x.points for x in moved], 1), np.concatenate([x.normals for x in moved], 1))

    def swollen(self, metres: float) -> Body:
        return replace(self, parts=tuple(Surface(x.points + metres * x.normals, x.normals) for x in self.parts))

    def thinned(self, spacing: float) -> Body:
        if spacing not in self._thinned:
            parts = tuple(thin(part, spacing) for part in self.parts)
            self._thinned[spacing] = replace(self, parts=parts)
        return self._thinned[spacing]


@lru_cache(maxsize=8)
def model_body(robot: Robot) -> Body:
    """The robot's own shapes, which may be off by a few millimetres."""
    shapes = [(link.name, shape) for link in robot.links for shape in link.shapes]
    link_from_shape = np.stack([shape.pose.as_matrix() for _, shape in shapes])

    def place(motion: Motion) -> np.ndarray:
        assert motion.joint_positions is not None
        links = robot.base_from_links(motion.joint_positions)
        return np.stack([links[name] for name, _ in shapes], axis=1) @ link_from_shape

    return Body("model", tuple(shape_surface(shape, SPACING) for _, shape in shapes), place, 0.002, 0.002)


def skeleton_body(motion: Motion) -> Body:
    """A capsule of unknown radius from each joint's origin to the next, and on to the end effector."""
    lengths = np.median(np.linalg.norm(np.diff(_chain(motion), axis=1), axis=2), axis=0)
    return _skeleton(tuple(lengths.clip(max=_LONGEST_LINK).astype(float).round(3).tolist()))


def _chain(motion: Motion) -> np.ndarray:
    assert motion.joint_origins is not None
    ends = [] if motion.base_from_ee is None else [motion.base_from_ee[:, None, :3, 3]]
    return np.concatenate([0 * motion.joint_origins[:, :1], motion.joint_origins, *ends], axis=1)


@lru_cache(maxsize=8)
def _skeleton(lengths: tuple[float, ...]) -> Body:
    links = np.array([i for i, length in enumerate(lengths) if length > _SHORTEST_LINK] or [0])

    def place(motion: Motion) -> np.ndarray:
        points = _chain(motion)
        along = np.diff(points, axis=1)[:, links]
        along /= np.linalg.norm(along, axis=2, keepdims=True).clip(min=1e-9)
        # The shortest turn from z, as a quaternion. A capsule is the same either way up.
        x, y, z = np.moveaxis(along * np.where(along[..., 2:] < 0, -1, 1), 2, 0)
        turns = Rotation.from_quat(np.stack([-y, x, 0 * z, 1 + z], axis=2).reshape(-1, 4))
        return rigid(turns.as_matrix().reshape(*along.shape, 3), (points[:, links] + points[:, links + 1]) / 2)

    capsules = (Shape("capsule", (_LINK_RADIUS, lengths[i] / 2)) for i in links)
    return Body("joint origins", tuple(shape_surface(x, SPACING) for x in capsules), place, 0.008, 0.02, readings=150)


def gripper_body(surface: Surface, slack: float, position_std: float = 0.0) -> Body:
    """One rigid shape in the end effector's frame."""
    return Body("gripper", (surface,), _on_hand, slack, position_std=position_std, readings=100)


def _on_hand(motion: Motion) -> np.ndarray:
    assert motion.base_from_ee is not None
    return motion.base_from_ee[:, None]


def rough_gripper() -> Body:
    """A first guess at any hand: it lies along the end effector's z axis, as most robots have it."""
    return gripper_body(shape_surface(Shape("capsule", (0.045, 0.06), Pose((0, 0, -0.07))), SPACING), 0.025)


def background_body(surface: Surface) -> Body:
    return Body("background", (surface,), lambda motion: np.tile(np.eye(4), (len(motion), 1, 1, 1)), 0.004)


def known_body(motion: Motion, robot: Robot | None) -> Body | None:
    """Return the robot's shapes, or else capsules between its joints.

    None where there are only end-effector poses. `motion` is completed.
    """
    if robot is not None and motion.joint_positions is not None and any(link.shapes for link in robot.links):
        return model_body(robot)
    return None if motion.joint_origins is None else skeleton_body(motion)
