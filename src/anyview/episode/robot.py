"""A robot's kinematic tree and the shapes on it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy.spatial.transform import Rotation

from anyview.errors import AnyviewError, require_choice
from anyview.geometry.placement import rigid

Vector = tuple[float, float, float]
_JOINT_SUFFIX = "/joint"


def joint_link(joint: str | int) -> str:
    """The name of the link that stands for a joint of an MJCF model."""
    return f"{joint}{_JOINT_SUFFIX}"


@dataclass(frozen=True)
class Pose:
    """A frame within its parent: a position in metres and a rotation vector in radians."""

    position: Vector = (0.0, 0.0, 0.0)
    rotation: Vector = (0.0, 0.0, 0.0)

    def as_matrix(self) -> np.ndarray:
        return rigid(Rotation.from_rotvec(self.rotation).as_matrix(), self.position)

    @classmethod
    def from_matrix(cls, matrix: np.ndarray) -> Pose:
        return cls(tuple(matrix[:3, 3].tolist()), tuple(Rotation.from_matrix(matrix[:3, :3]).as_rotvec().tolist()))


@dataclass(frozen=True)
class Shape:
    """A primitive, centred on `pose` within its link. Capsules and cylinders lie along that frame's z."""

    kind: Literal["box", "capsule", "cylinder", "sphere", "mesh"]
    size: tuple[float, ...]
    """A box's three half-sizes, a sphere's radius, or else the radius and the half-length."""
    pose: Pose = Pose()
    colour: Vector = (0.9, 0.9, 0.9)


@dataclass(frozen=True)
class Mesh(Shape):
    """Triangles from a robot's model file. They are never stored in a dataset."""

    vertices: np.ndarray = field(default_factory=lambda: np.empty((0, 3)), repr=False)
    faces: np.ndarray = field(default_factory=lambda: np.empty((0, 3), int), repr=False)

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)


@dataclass(frozen=True)
class Link:
    name: str
    parent: str | None
    """None for the base."""
    pose: Pose = Pose()
    """parent_from_link, with the joint at zero."""
    joint: Literal["fixed", "revolute", "prismatic"] = "fixed"
    axis: Vector = (0.0, 0.0, 1.0)
    limits: tuple[float, float] = (0.0, 0.0)
    shapes: tuple[Shape, ...] = ()

    @property
    def joint_name(self) -> str:
        """The joint's name in an MJCF model. In a URDF's, it is the link's."""
        return self.name.removesuffix(_JOINT_SUFFIX)

    def parent_from_link(self, position: np.ndarray | float) -> np.ndarray:
        """The link's pose with its joint at `position`, which is a number or (*b 1 1)."""
        rest, once, twice = self._terms
        if self.joint == "revolute":  # Rodrigues' formula.
            return rest + np.sin(position) * once + (1 - np.cos(position)) * twice
        return rest + position * once if self.joint == "prismatic" else rest

    @cached_property
    def _terms(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pose at rest, and that times the joint's generator once and twice."""
        rest, generator = self.pose.as_matrix(), np.zeros((4, 4))
        if self.joint == "revolute":
            generator[:3, :3] = np.cross(np.eye(3), np.divide(self.axis, np.linalg.norm(self.axis)))
        else:
            generator[:3, 3] = self.axis
        return rest, rest @ generator, rest @ generator @ generator


@dataclass(frozen=True)
class Robot:
    """Links, each after its parent. Joint positions follow the order of the links that move."""

    name: str
    links: tuple[Link, ...]
    end_effector: str

    def __post_init__(self) -> None:
        names = [link.name for link in self.links]
        require_choice("end-effector link", self.end_effector, names)
        for i, link in enumerate(self.links):
            if link.parent is not None and link.parent not in names[:i]:
                raise AnyviewError(f"Link {link.name!r} must come after its parent {link.parent!r}.")

    @classmethod
    def ending_at_last_joint(cls, name: str, links: Sequence[Link]) -> Robot:
        """A robot whose end effector is the link of the revolute joint that is furthest from the base."""
        depths: dict[str | None, int] = {None: 0}
        for link in links:
            depths[link.name] = depths[link.parent] + 1
        last = max((link for link in links if link.joint == "revolute"), key=lambda link: depths[link.name])
        return cls(name, tuple(links), last.name)

    @property
    def joints(self) -> list[Link]:
        return [link for link in self.links if link.joint != "fixed"]

    def chain(self) -> list[Link]:
        """The links from the base to the end effector."""
        by_name = {link.name: link for link in self.links}
        chain = [by_name[self.end_effector]]
        while chain[0].parent is not None:
            chain.insert(0, by_name[chain[0].parent])
        return chain

    def first_joints(self, count: int) -> Robot:
        """Without the links that later joints move, such as fingers whose positions are not recorded."""
        kept: dict[str | None, Link | None] = {None: None}
        for link in self.links:
            if link.parent in kept and not any(link is joint for joint in self.joints[count:]):
                kept[link.name] = link
        tip = next(link.name for link in reversed(self.chain()) if link.name in kept)
        return Robot(self.name, tuple(link for link in kept.values() if link is not None), tip)

    def moved_by(self, recorded: np.ndarray) -> Robot:
        """The part that joint positions with a row a frame account for."""
        if recorded.ndim != 2 or recorded.shape[1] > len(self.joints):
            raise AnyviewError(
                f"Robot {self.name!r} has {len(self.joints)} joints, but a frame has {recorded.shape[1:]}."
            )
        return self.first_joints(recorded.shape[1])

    def base_from_links(self, joint_positions: np.ndarray) -> dict[str, np.ndarray]:
        """Every link's pose, (*b 4 4), for joint positions of shape (*b joints)."""
        *batch, count = np.shape(joint_positions)
        if count != len(self.joints):
            raise AnyviewError(f"Robot {self.name!r} has {len(self.joints)} joints, but got {count} positions.")
        positions = iter(np.reshape(joint_positions, (int(np.prod(batch)), count)).T[..., None, None].astype(float))
        identity = np.tile(np.eye(4), (int(np.prod(batch)), 1, 1))
        poses: dict[str, np.ndarray] = {}
        for link in self.links:
            parent = identity if link.parent is None else poses[link.parent]
            poses[link.name] = parent @ link.parent_from_link(0.0 if link.joint == "fixed" else next(positions))
        return {name: pose.reshape(*batch, 4, 4) for name, pose in poses.items()}

    def base_from_ee(self, joint_positions: np.ndarray) -> np.ndarray:
        return self.base_from_links(joint_positions)[self.end_effector]

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Robot:
        """Undo `dataclasses.asdict` and a trip through JSON."""

        def build(kind: type, values: dict[str, Any]) -> Any:
            values = {key: tuple(value) if isinstance(value, list) else value for key, value in values.items()}
            if "pose" in values:
                values["pose"] = build(Pose, values["pose"])
            for key, part in [("shapes", Shape), ("links", Link)]:
                if key in values:
                    values[key] = tuple(build(part, item) for item in values[key])
            return kind(**values)

        return build(cls, fields)
