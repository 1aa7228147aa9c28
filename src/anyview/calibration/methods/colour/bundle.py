"""Bundle adjustment of cameras, lenses, latency and joint zeros against the picture's edges."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np

from anyview.calibration.methods.colour.camera import CameraParameters, Term, twist_derivatives
from anyview.calibration.methods.colour.clips import Clip, Trajectory
from anyview.calibration.methods.colour.contours import Contours, Marks, find_contours
from anyview.calibration.methods.colour.equations import HELD, Equations, Rows
from anyview.calibration.terms.gaussian import Prior
from anyview.robots.kinematics import link_poses, point_jacobian

_LARGEST_STEP = 0.3  # Radians, or as a share of the camera's distance: a weak prior on each step.
_NO_EDGE = 0.01  # The weight of a line's having no true edge, beside its edges' strengths over their spread.
_TIMING = 0.02  # Seconds by which one picture's time may be off, and for which its shutter is open.
_PATCH, _PATCH_STD = 0.03, 0.002  # In arm lengths: the size of a patch of surface, and how wrong the model has it.
_LINK_STD = 0.001  # In arm lengths: how far a whole link may be from where the model has it, or thicker.
_ROUGH_WIDTH = 200  # Pixels, up to which the rough mesh does.


class JointTerm(IntEnum):
    ZERO = 0
    GAIN = 1
    """The share by which the joint turns further than is recorded, from the middle of its recorded travel."""
    BACKLASH = 2


@dataclass(frozen=True, eq=False)
class ArmParameters:
    """The recorded joints, and what the fit adds to them."""

    trajectory: Trajectory
    terms: np.ndarray
    """(JointTerm joints)."""

    @classmethod
    def as_recorded(cls, trajectory: Trajectory) -> ArmParameters:
        return cls(trajectory, np.zeros((len(JointTerm), trajectory.joints.shape[1])))

    @property
    def roll(self) -> float:
        """The last joint's zero."""
        return float(self.terms[JointTerm.ZERO, self.trajectory.arm[-1]])

    def rolled(self, angle: float) -> ArmParameters:
        """The same, with the last joint's zero further round by this angle, and within half a turn of none."""
        terms = self.terms.copy()
        terms[JointTerm.ZERO, self.trajectory.arm[-1]] = (self.roll + angle + np.pi) % (2 * np.pi) - np.pi
        return replace(self, terms=terms)

    def with_zeros(self, zeros: np.ndarray) -> ArmParameters:
        return replace(self, terms=np.stack([zeros, *self.terms[1:]]))

    def levers(self, rows: np.ndarray, latency: float) -> np.ndarray:
        """How each joint moves with each of its terms, (t JointTerm joints)."""
        turned = self.trajectory.at(rows, latency) - self.trajectory.middle
        return np.stack([np.ones_like(turned), turned, -self.trajectory.heading(rows, latency) / 2], axis=1)

    def joints(self, rows: np.ndarray, latency: float) -> np.ndarray:
        return self.trajectory.at(rows, latency) + (self.levers(rows, latency) * self.terms).sum(1)

    def poses(self, rows: np.ndarray, latency: float) -> np.ndarray:
        """base_from_link, (t links 4 4)."""
        return link_poses(self.trajectory.robot, self.joints(rows, latency))


@dataclass(frozen=True, eq=False)
class View:
    """One pose of a camera. Views of one name share their terms."""

    name: str
    camera: CameraParameters
    clip: Clip

    def contours(self, arm: ArmParameters, width: int) -> Contours:
        mesh = arm.trajectory.rough_mesh if width <= _ROUGH_WIDTH else arm.trajectory.mesh
        return find_contours(mesh, arm.poses(self.clip.rows, self.camera.latency), self.camera, self.clip, width)

    def through(self, terms: np.ndarray, arm: ArmParameters) -> View:
        """The same frames through another lens, from where the hand keeps its place and size in the picture."""
        hand = arm.trajectory.robot.base_from_hands(arm.joints(self.clip.rows, 0))[..., 3].mean((0, 1))
        anchor, zoom = (self.camera.camera_from_base @ hand)[:3], terms[Term.FOCAL] - self.camera.terms[Term.FOCAL]
        twist = np.r_[0, 0, 0, anchor[:2] / max(anchor[2], 0.05) * np.expm1(-zoom), zoom]
        return replace(self, camera=replace(self.camera.moved(twist, anchor), terms=terms))


@dataclass(frozen=True, eq=False)
class Priors:
    cameras: Mapping[str, Prior]
    arm: Prior | None = None
    """None holds the arm as it is."""
    shapes: bool = False
    """Whether to allow for errors in the model's shapes, which a rough fit need not."""


@dataclass(eq=False)
class Bundle:
    arm: ArmParameters
    views: list[View]
    contours: list[Contours] = field(default_factory=list)
    """Each view's, before the last step."""
    anchors: list[np.ndarray] = field(default_factory=list)
    information: np.ndarray = field(default_factory=lambda: np.empty(0))
    """What the pictures alone say, about each view's twist, each camera's terms and the arm's terms in that order."""
    gradient: np.ndarray = field(default_factory=lambda: np.empty(0))
    """`information` times the step that the pictures alone still ask for."""
    shift: float = 0.0
    """How far the last step moved the outline, in picture widths."""

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(view.name for view in self.views))

    def twist_columns(self, view: int) -> np.ndarray:
        return 6 * view + np.arange(6)

    def camera_columns(self, name: str) -> np.ndarray:
        return 6 * len(self.views) + len(Term) * self.names.index(name) + np.arange(len(Term))

    def arm_columns(self) -> np.ndarray:
        return 6 * len(self.views) + len(Term) * len(self.names) + np.arange(self.arm.terms.size)

    def columns(self, view: int) -> np.ndarray:
        """Return the columns on which a view depends."""
        return np.r_[self.twist_columns(view), self.camera_columns(self.views[view].name), self.arm_columns()]

    def prior(self, priors: Priors) -> Prior:
        """Return the prior on the next step."""
        terms = {view.name: view.camera.terms for view in self.views}
        arm = priors.arm or Prior(self.arm.terms, np.zeros_like(self.arm.terms))
        means = [np.zeros(6 * len(self.views)), *(priors.cameras[x].mean - terms[x] for x in self.names)]
        stds = [np.full(6 * len(self.views), _LARGEST_STEP), *(priors.cameras[x].std for x in self.names)]
        return Prior(np.r_[*means, (arm.mean - self.arm.terms).ravel()], np.r_[*stds, arm.std.ravel()].clip(min=HELD))

    def stepped(self, step: np.ndarray) -> Bundle:
        views = []
        for i, view in enumerate(self.views):
            camera = view.camera.moved(step[self.twist_columns(i)], self.anchors[i])
            terms = camera.terms + step[self.camera_columns(view.name)]
            views.append(replace(view, camera=replace(camera, terms=terms)))
        arm = replace(self.arm, terms=self.arm.terms + step[self.arm_columns()].reshape(self.arm.terms.shape))
        return replace(self, arm=arm, views=views, gradient=self.gradient - self.information @ step)


def adjust(bundle: Bundle, priors: Priors, rounds: Sequence[tuple[int, Sequence[float]]]) -> Bundle:
    """Fit the bundle. Each round draws the model at some width, and matches edges within each of some pixels."""
    for width, tolerances in rounds:
        bundle = _round(bundle, priors, width, tolerances)
    return bundle


def chain_rule(bundle: Bundle, number: int, marks: Marks, by_point: np.ndarray, by_lens: np.ndarray) -> np.ndarray:
    """The derivatives of something measured at each mark by a view's columns, from those by its place and the lens."""
    arm, camera, rows = bundle.arm, bundle.views[number].camera, bundle.views[number].clip.rows
    anchor, by_term = bundle.anchors[number], by_lens.copy()
    turn, shift = camera.camera_from_base[:3, :3], camera.camera_from_base[:3, 3]
    poses, in_base = arm.poses(rows, camera.latency), (marks.points - shift) @ turn
    velocities = point_jacobian(arm.trajectory.robot, poses, marks.frames, marks.links, in_base)
    by_joint = np.einsum("nji,ni->nj", velocities, by_point @ turn)
    by_term[:, Term.LATENCY] = -(by_joint * arm.trajectory.speed(rows, camera.latency)[marks.frames]).sum(1)
    by_arm = (arm.levers(rows, camera.latency)[marks.frames] * by_joint[:, None]).reshape(-1, arm.terms.size)
    return np.c_[twist_derivatives(marks.points, by_point, anchor), by_term, by_arm]


def _round(bundle: Bundle, priors: Priors, width: int, tolerances: Sequence[float]) -> Bundle:
    """Expectation maximisation over which edge on each line is the arm's, with the outline's motion linearised."""
    contours = [view.contours(bundle.arm, width) for view in bundle.views]
    anchors = [x.points.mean(0) if len(x) else np.array([0.0, 0.0, 1.0]) for x in contours]
    bundle = replace(bundle, contours=contours, anchors=anchors)
    prior, rows = bundle.prior(priors), [_rows(bundle, i) for i in range(len(contours))]
    equations = Equations(rows, len(prior.std), priors.shapes)
    blur = np.concatenate([x.by_term[:, 6 + Term.LATENCY] for x in rows]) * _TIMING * (bundle.arm.trajectory.fps or 0)
    halos = [x.camera.terms[Term.HALO] * y.size[1] * y.darker for x, y in zip(bundle.views, contours, strict=True)]
    places = np.concatenate([x.places for x in contours]) - np.concatenate(halos)
    strengths, moved = np.concatenate([x.strengths for x in contours]), np.zeros(len(places))
    for tolerance in tolerances:
        variance = tolerance**2 + blur**2
        misfits = (np.square(places - moved[:, None]) / variance[:, None]).clip(max=50)
        likely = strengths * np.exp(-misfits / 2) / tolerance
        shares = likely / likely.sum(1, keepdims=True).clip(min=1e-12)
        weights = (likely * strengths).sum(1) / (likely.sum(1) + _NO_EDGE) / variance
        step, moved, bundle.information, bundle.gradient = equations.solve((shares * places).sum(1), weights, prior)
    bundle.shift = float(np.sqrt(weights @ moved**2 / max(weights.sum(), 1e-9))) / width
    return bundle.stepped(step)


def _rows(bundle: Bundle, number: int) -> Rows:
    arm, view, lines = bundle.arm, bundle.views[number], bundle.contours[number]
    by_point, by_lens = view.camera.derivatives(lines.points, lines.normals, lines.size)
    by_term = chain_rule(bundle, number, lines, by_point, by_lens)
    by_term[:, 6 + Term.HALO] = lines.size[1] * lines.darker[np.arange(len(lines)), lines.strengths.argmax(1)]
    poses = view.camera.camera_from_base @ arm.poses(view.clip.rows, view.camera.latency)
    poses, size = poses[lines.frames, lines.links], arm.trajectory.size
    local = np.einsum("nij,ni->nj", poses[:, :3, :3], lines.points - poses[:, :3, 3])
    outward, pixels = np.einsum("nij,ni->nj", poses[:, :3, :3], by_point), np.linalg.norm(by_point, axis=1)
    side = 2 * np.abs(outward).argmax(1) + (outward.max(1) > -outward.min(1))
    patches = np.c_[np.floor(local / (_PATCH * size)).astype(int), side, lines.links] @ 256 ** np.arange(5)
    by_link = _LINK_STD * size * np.c_[outward, pixels]
    return Rows(bundle.columns(number), by_term, lines.links, by_link, patches, _PATCH_STD * size * pixels)
