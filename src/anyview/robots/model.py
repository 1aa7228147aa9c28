"""A robot's kinematic tree and the shapes on it."""

import re
from collections.abc import Mapping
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
class Arm:
    """One of a robot's several arms. Its joints lead to its fingertips, and its gripper's lie beyond the last."""

    name: str
    fingertips: str
    """The link whose frame is the arm's end effector."""
    base: str | None = None
    """The link that it stands on, where the model does not fix that against the first arm."""
    placed: bool = True
    """Whether that link's pose is known. Calibration finds it."""


@dataclass(frozen=True)
class Robot:
    """A kinematic tree with shapes. Joint positions follow the order of the links that move.

    Attributes:
        name: What messages and datasets call it.
        links: Each after its parent.
        end_effector: The link whose pose is `observation.ee_pose`.
        arms: Empty for a robot of one arm. With several, the end effector is on one of them.
    """

    name: str
    links: tuple[Link, ...]
    end_effector: str
    arms: tuple[Arm, ...] = ()

    def __post_init__(self) -> None:
        names = [link.name for link in self.links]
        require_choice("end-effector link", self.end_effector, names)
        for arm in self.arms:
            require_choice(f"link for the fingertips of arm {arm.name!r}:", arm.fingertips, names)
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

    @property
    def length(self) -> float:
        """Metres along the links from the base to the end effector: 0.55 for an SO-101, and 1.4 for a Panda."""
        bases = {arm.base for arm in self.arms}
        return float(sum(np.linalg.norm(link.pose.position) for link in self.chain()[1:] if link.name not in bases))

    def each_arm(self) -> list[Robot]:
        """Return the whole robot once for each arm, with that arm's fingertips as its only end effector."""
        return [Robot(self.name, self.links, arm.fingertips) for arm in self.arms] or [self]

    def arm_joints(self) -> list[list[int]]:
        """Return, for each arm, the numbers of the joints that turn its hand, from the base outwards."""
        chains = ({link.name for link in arm.chain()} for arm in self.each_arm())
        return [[i for i, x in enumerate(self.joints) if x.joint == "revolute" and x.name in own] for own in chains]

    def azimuth_joints(self) -> list[int]:
        """Return the first joints whose zeros pass for a turn of a fixed camera, or of a base that was placed."""
        if self.arms and not any(arm.base for arm in self.arms):  # Each arm shows where the other's zero is.
            return []
        return [own[0] for own in self.arm_joints() if own]

    def arm_carrying(self, camera: str) -> int:
        """Return the number of the arm that a wrist camera rides on, by the arm's name in the camera's."""
        words = re.split(r"[\W_]+", camera.lower())
        named = [i for i, arm in enumerate(self.arms) if arm.name.lower() in words]
        if self.arms and len(named) != 1:
            raise AnyviewError(
                f"Nothing says which arm carries the wrist camera {camera!r}. Put one of "
                f"{', '.join(arm.name for arm in self.arms)} in its name, with `anyview import --keys`."
            )
        return named[0] if named else 0

    @property
    def placed(self) -> bool:
        """Whether it is known where every arm stands."""
        return all(arm.placed for arm in self.arms)

    @property
    def bases(self) -> dict[str, Pose]:
        """The poses of the arms' bases that calibration has placed, by arm."""
        poses = {link.name: link.pose for link in self.links}
        return {arm.name: poses[arm.base] for arm in self.arms if arm.base is not None and arm.placed}

    def with_bases(self, bases: Mapping[str, Pose]) -> Robot:
        """Place the bases of the arms that are named."""
        if not bases:
            return self
        moved = {arm.base: bases[arm.name] for arm in self.arms if arm.name in bases}
        links = tuple(replace(x, pose=moved[x.name]) if x.name in moved else x for x in self.links)
        return replace(self, links=links, arms=tuple(replace(x, placed=x.placed or x.name in bases) for x in self.arms))

    def alone(self, arm: int) -> Robot:
        """Return one arm on a base of its own at the origin. The other arms keep their joints and lose their shapes."""
        robot, roots = self.each_arm()[arm], dict[str | None, str]()
        for link in self.links:
            roots[link.name] = roots.get(link.parent, link.name)
        others = {roots[x.fingertips] for x in self.arms} - {roots[robot.end_effector]}
        links = (replace(x, shapes=()) if roots[x.name] in others else x for x in self.links)
        return replace(
            robot, links=tuple(replace(x, pose=Pose()) if x.name == self.arms[arm].base else x for x in links)
        )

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
        """Drop the links that later joints move, such as fingers whose positions are not recorded."""
        robot, kept = self.counting(count), dict[str | None, Link | None]({None: None})
        later = {joint.name for joint in robot.joints[count:]}
        for link in robot.links:
            if link.parent in kept and getattr(link, "leader", link.name) not in later:
                kept[link.name] = link
        tip = next(link.name for link in reversed(robot.chain()) if link.name in kept)
        arms = tuple(arm for arm in self.arms if arm.fingertips in kept)
        return Robot(self.name, tuple(filter(None, kept.values())), tip, arms if len(arms) > 1 else ())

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
        """Return the end effector's pose, (*b 4 4), for joint positions of shape (*b joints)."""
        return self.base_from_links(joint_positions)[self.end_effector]

    def base_from_hands(self, joint_positions: np.ndarray) -> np.ndarray:
        """Return the pose of every arm's end effector, (*b arms 4 4)."""
        links = self.base_from_links(joint_positions)
        return np.stack([links[name] for name in [arm.fingertips for arm in self.arms] or [self.end_effector]], axis=-3)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Robot:
        """Undo `dataclasses.asdict` and a trip through JSON."""

        def build(kind: type, values: dict[str, Any]) -> Any:
            values = {key: tuple(value) if isinstance(value, list) else value for key, value in values.items()}
            if "pose" in values:
                values["pose"] = build(Pose, values["pose"])
            for key, part in [("shapes", Shape), ("links", Link), ("arms", Arm)]:
                if key in values:
                    values[key] = tuple(build(part, item) for item in values[key])
            return (MimicLink if "leader" in values else kind)(**values)

        return build(cls, fields)
