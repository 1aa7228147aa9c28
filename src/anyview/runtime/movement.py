"""A slow tour along the demonstrations' own paths, which shows the cameras the arm in several poses."""

from collections.abc import Sequence

import numpy as np

from anyview.episode import keys
from anyview.episode.motion import Motion
from anyview.episode.sampling import evenly
from anyview.errors import AnyviewError
from anyview.robots.model import Robot
from anyview.runtime.safety.demonstrated import Demonstrations
from anyview.runtime.safety.envelope import Envelope
from anyview.runtime.safety.limits import Limits

_ROUTES, _MOST_POINTS, _SPACING = 16, 200, 0.01  # The spacing is in metres.
_LEGS, _SHORTEST, _LONGEST = 3, 0.04, 0.35  # Metres.
_NEAR = 0.1, 0.6  # How far from a demonstration it may start: metres at the hand, and radians at a joint.
_CLEAR = 0.06  # Metres above the lowest that a demonstration's hand went, under which there may be something to hit.
_SPEED, _JOINT_SPEED = 0.15, np.radians(45)  # A second.
_SHARE = 0.5  # Of the speed cap.
_A_LOOK = 0.05  # Metres that one chunk may go on the way out.


def routes_of(shown: Demonstrations) -> tuple[np.ndarray, ...]:
    """The joint positions of some of the demonstrations, a centimetre or so apart at the hand."""
    joints, routes = shown.columns.get(keys.JOINT_POSITIONS), []
    if shown.robot is None or joints is None or not np.isfinite(joints).all():
        return ()
    for episode in evenly(len(shown.bounds) - 1, _ROUTES):
        own = joints[shown.bounds[episode] : shown.bounds[episode + 1]].astype(float)
        gone = _distances(_motion(shown.robot, own).landmarks())
        routes.append(own[np.unique(gone // _SPACING, return_index=True)[1][:_MOST_POINTS]])
    return tuple(routes)


def require_movable(envelope: Envelope, robot: Robot | None) -> None:
    """Refuse a calibration movement that has no demonstrations to follow, or no way to say it in actions."""
    drive = envelope.limits.drive
    if robot is None or not envelope.routes or envelope.routes[0].shape[1] != len(robot.joints):
        raise AnyviewError(
            "The calibration movement follows the demonstrations, and the checkpoint holds none for this robot. "
            "Give the training --dataset, with the joints' positions in it."
        )
    if len(drive.hands) != len(robot.each_arm()) if drive.space.startswith("ee") else not drive.joints:
        raise AnyviewError(
            "The calibration movement drives each arm by a shift and a rotation vector, or by its joints, but these "
            f"{drive.space} actions are neither."
        )


class Movement:
    """Goes out and back along up to three demonstrations that pass near the arm. The gripper stays as it is.

    It stops short of where they went down to touch something. With no demonstration near, it is finished at once.
    """

    def __init__(
        self, limits: Limits, robot: Robot, routes: Sequence[np.ndarray], joints: np.ndarray, still: np.ndarray
    ) -> None:
        self._limits, self._robot, self._still, self._start = limits, robot, still, joints.astype(float)
        legs = [self._paced(leg) for leg in self._most_different([x for route in routes for x in self._legs(route)])]
        self._ahead = np.concatenate([self._start[None], *(x for leg in legs for x in (leg[1:], leg[-2::-1]))])
        self._behind, self._returning = [self._start], False
        self._ahead = np.concatenate([self._ahead[1:], self._start[None]]) if legs else self._ahead[:0]

    @property
    def finished(self) -> bool:
        return not len(self._ahead)

    def turn_back(self) -> None:
        """Go back to the start by the way it came."""
        if not self._returning and not self.finished:
            home = [(x == self._start).all() for x in self._ahead].index(True)
            left = [(x == self._start).all() for x in self._behind[::-1]].index(True)
            self._ahead = self._ahead[: home + 1] if home < left else np.array(self._behind[::-1][1 : left + 1])
            self._ahead, self._returning = np.array([*self._ahead, self._start]), True

    def chunk(self, steps: int) -> np.ndarray:
        """Return the movement's next actions.

        On the way out, a long chunk moves only at its start, so that the camera gets its looks.
        """
        count = steps if self._returning else min(steps, max(round(_A_LOOK / _SPEED * self._rate), 1))
        path = np.concatenate([self._behind[-1:], self._ahead[:count]])
        self._behind += list(path[1:])
        self._ahead = self._ahead[count:]
        path = np.pad(path, [(0, steps + 1 - len(path)), (0, 0)], mode="edge")
        return self._limits.drive.along(path, self._still, self._start, self._robot)

    @property
    def _rate(self) -> float:
        assert self._limits.drive.spec is not None
        return self._limits.drive.spec.rate

    def _hands(self, joints: np.ndarray) -> Motion:
        return _motion(self._robot, joints)

    def _places(self, joints: np.ndarray) -> np.ndarray:
        """Each hand's position, (t arms 3)."""
        return self._robot.base_from_hands(joints)[..., :3, 3]

    def _legs(self, route: np.ndarray) -> list[np.ndarray]:
        """From here into the route, and on along it each way. The gap to it closes on the way."""
        robot, start = self._robot, self._start
        driven = np.isin([x.name for x in robot.joints], [x.name for arm in robot.each_arm() for x in arm.chain()])
        route = np.where(driven, route, start)
        places, here = self._places(route), self._places(start[None])[0]
        gaps = np.maximum(
            np.linalg.norm(places - here, axis=2).max(1) / _NEAR[0], np.abs(route - start).max(1) / _NEAR[1]
        )
        if gaps.min() > 1:
            return []
        near = np.flatnonzero(gaps <= min(gaps.min() + 0.1, 1))  # A route may pass by on its way there and back.
        low, high = np.transpose([x.limits if x.limits[0] < x.limits[1] else (-np.inf, np.inf) for x in robot.joints])
        floor, legs = np.minimum(places[..., 2].min(0) + _CLEAR, here[:, 2] - 0.002), []
        for nearest, way in [(near[-1], 1), (near[0], -1), (near[0], 1), (near[-1], -1)]:
            part = slice(nearest, None, way)
            gone = _distances(places[part])
            leg = route[part] + (1 - gone / _NEAR[0]).clip(min=0)[:, None] * (start - route[nearest])
            leg = np.concatenate([start[None], leg[1:].clip(np.minimum(low, start), np.maximum(high, start))])
            allowed = np.logical_and.accumulate((self._places(leg)[..., 2] >= floor).all(1) & (gone <= _LONGEST))
            legs += [leg[allowed]] if gone[allowed].max(initial=0) >= _SHORTEST else []
        return legs

    def _most_different(self, legs: list[np.ndarray]) -> list[np.ndarray]:
        ends, chosen = self._hands(np.array([self._start, *(leg[-1] for leg in legs)])).landmarks(), list[np.ndarray]()
        gaps = np.linalg.norm(ends - ends[0], axis=1)
        while len(chosen) < _LEGS and gaps[furthest := int(gaps.argmax())] >= _SHORTEST:
            chosen.append(legs[furthest - 1])
            gaps = np.minimum(gaps, np.linalg.norm(ends - ends[furthest], axis=1))
        return chosen

    def _paced(self, leg: np.ndarray) -> np.ndarray:
        """One row a step, slowly enough for the hand, for each joint and for the speed cap, there and back."""
        drive, bounds = self._limits.drive, self._limits.action
        actions = drive.along(leg, self._still, self._start, self._robot)
        moves = actions if drive.relative else np.diff(actions, axis=0, prepend=self._still[None])
        caps = bounds.high if drive.relative else bounds.step
        needed = [
            np.diff(_distances(self._places(leg))) / _SPEED * self._rate,
            np.abs(np.diff(leg, axis=0)).max(1) / _JOINT_SPEED * self._rate,
            (np.abs(moves) / (_SHARE * caps).clip(min=1e-9))[:, drive.arm].max(1).clip(max=self._rate),
        ]
        times = np.cumsum([0, *np.max(needed, axis=0)])
        ticks = np.linspace(0, times[-1], 1 + int(np.ceil(times[-1])))
        return np.transpose([np.interp(ticks, times, joint) for joint in leg.T])


def _distances(points: np.ndarray) -> np.ndarray:
    """From the first point to each, along the path. Of several arms' (t arms 3), the one that goes furthest counts."""
    steps = np.linalg.norm(np.diff(points, axis=0), axis=-1)
    return np.cumsum([0, *(steps if steps.ndim == 1 else steps.max(1))])


def _motion(robot: Robot, joints: np.ndarray) -> Motion:
    return Motion(base_from_hands=robot.base_from_hands(joints))
