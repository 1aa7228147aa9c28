"""A robot's kinematic tree and the shapes on it."""

from dataclasses import dataclass, field, replace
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

    @property
    def moves(self) -> bool:
        """Whether it moves on its parent."""
        return self.joint != "fixed"

    @property
    def rest(self) -> float:
        """The joint's position that is nearest to zero within its limits."""
        return min(max(0.0, self.limits[0]), self.limits[1]) if self.limits[0] < self.limits[1] else 0.0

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
class MimicLink(Link):
    """A link whose joint is at `multiplier` × the `leader` link's + `offset`.

    It has no position of its own to record, so its `joint` is "fixed", and `motion` says how it moves.
    """

    leader: str = ""
    motion: Literal["revolute", "prismatic"] = "revolute"
    multiplier: float = 1.0
    offset: float = 0.0

    @property
    def moves(self) -> bool:
        return True

    @cached_property
    def independent(self) -> Link:
        return Link(self.name, self.parent, self.pose, self.motion, self.axis, self.limits, self.shapes)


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
            if isinstance(link, MimicLink):
                require_choice(f"link for {link.name!r} to follow:", link.leader, [x.name for x in self.joints])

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

    def without_meshes(self) -> Robot:
        """The robot as a dataset keeps it. The few primitives among meshes would pass for its body, so they go too."""
        if not any(isinstance(shape, Mesh) for link in self.links for shape in link.shapes):
            return self
        return replace(self, links=tuple(replace(link, shapes=()) for link in self.links))

    def counting(self, count: int) -> Robot:
        """The robot for a recording of `count` joints. If it has fewer, its mimic joints are recorded too."""
        if count <= len(self.joints):
            return self
        return replace(self, links=tuple(x.independent if isinstance(x, MimicLink) else x for x in self.links))

    def first_joints(self, count: int) -> Robot:
        """Without the links that later joints move, such as fingers whose positions are not recorded."""
        robot, kept = self.counting(count), dict[str | None, Link | None]({None: None})
        later = {joint.name for joint in robot.joints[count:]}
        for link in robot.links:
            if link.parent in kept and getattr(link, "leader", link.name) not in later:
                kept[link.name] = link
        tip = next(link.name for link in reversed(robot.chain()) if link.name in kept)
        return Robot(self.name, tuple(link for link in kept.values() if link is not None), tip)

    def moved_by(self, recorded: np.ndarray) -> Robot:
        """The part that joint positions with a row a frame account for."""
        if recorded.ndim != 2 or recorded.shape[1] > len(self.counting(recorded.shape[1]).joints):
            raise AnyviewError(
                f"Robot {self.name!r} has {len(self.joints)} joints, but a frame has {recorded.shape[1:]}."
            )
        self.require_in_order(recorded.shape[1])
        return self.first_joints(recorded.shape[1])

    def require_in_order(self, count: int) -> None:
        """Refuse `count` values as the first joints if they end within a second arm. Some were skipped, as a rule."""
        joints, roots = self.counting(count).joints, dict[str | None, str | None]({None: None})
        for link in self.links:
            roots[link.name] = roots[link.parent] or (link.name if link.moves else None)
        arms = [roots[joint.name] for joint in joints]
        if len(set(arms[:count])) > 1 and set(arms[:count]) & set(arms[count:]):
            raise AnyviewError(
                f"Robot {self.name!r} has several arms with {len(joints)} joints in all, and nothing says which "
                f"the {count} recorded values are. Name the values after the joints, or give all, in this order: "
                f"{', '.join(joint.joint_name for joint in joints)}."
            )

    def base_from_links(self, joint_positions: np.ndarray) -> dict[str, np.ndarray]:
        """Every link's pose, (*b 4 4), for joint positions of shape (*b joints)."""
        *batch, count = np.shape(joint_positions)
        if count != len(self.joints):
            raise AnyviewError(f"Robot {self.name!r} has {len(self.joints)} joints, but got {count} positions.")
        columns = np.reshape(joint_positions, (int(np.prod(batch)), count)).T[..., None, None].astype(float)
        positions = dict(zip((joint.name for joint in self.joints), columns, strict=True))
        identity = np.tile(np.eye(4), (int(np.prod(batch)), 1, 1))
        poses: dict[str, np.ndarray] = {}
        for link in self.links:
            parent = identity if link.parent is None else poses[link.parent]
            if isinstance(link, MimicLink):
                own = link.independent.parent_from_link(link.multiplier * positions[link.leader] + link.offset)
            else:
                own = link.parent_from_link(positions.get(link.name, 0.0))
            poses[link.name] = parent @ own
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
            return (MimicLink if "leader" in values else kind)(**values)

        return build(cls, fields)
