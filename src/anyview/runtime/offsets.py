"""How a camera must be moved and turned to be back where it was, in words for someone who stands behind it."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

_MOVES = ("left", "right"), ("back", "forward"), ("down", "up")
_TURNS = ("tilt it down", "tilt it up"), ("roll it anticlockwise", "roll it clockwise"), ("pan it right", "pan it left")
_OWN_AXES = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])  # Right, forward and up, in a camera's frame.
_LEAST_MOVE, _LEAST_TURN, _LEAST_ZOOM = 0.005, 0.7, 0.015  # Metres, degrees and a share. Less is not worth saying.
_OVERHEAD = 0.2  # The level part of an optical axis, below which the picture's top counts as forward.


@dataclass(frozen=True, eq=False)
class Offset:
    turn: np.ndarray
    """Degrees about the axes that point right, forward and up."""
    move: np.ndarray | None = None
    """Metres along them, where that is known."""
    zoom: float = 0.0
    """Where it is not, the share by which the scene must grow in the picture."""

    @classmethod
    def between(cls, base_from_camera: np.ndarray, base_from_trained: np.ndarray) -> Offset:
        """Return the offset in level axes, which are a tripod's."""
        turn, up = base_from_camera[:3, :3], np.array([0.0, 0, 1])
        ahead = turn[:2, 2] if np.linalg.norm(turn[:2, 2]) > _OVERHEAD else -turn[:2, 1]
        forward = np.append(ahead / np.linalg.norm(ahead), 0)
        axes = np.stack([np.cross(forward, up), forward, up])
        rotation = Rotation.from_matrix(base_from_trained[:3, :3] @ turn.T).as_rotvec(degrees=True)
        return cls(axes @ rotation, axes @ (base_from_trained - base_from_camera)[:3, 3])

    @classmethod
    def turned(cls, camera_from_trained: np.ndarray, zoom: float = 0.0) -> Offset:
        """Return the offset for a rotation, in the camera's own axes."""
        return cls(_OWN_AXES @ Rotation.from_matrix(camera_from_trained).as_rotvec(degrees=True), zoom=zoom)

    @property
    def degrees(self) -> float:
        return float(np.linalg.norm(self.turn))

    @property
    def metres(self) -> float | None:
        return None if self.move is None else float(np.linalg.norm(self.move))

    def advice(self) -> list[str]:
        """Return the steps to take, moves before turns, and the largest of each first."""
        steps = [
            f"move it {100 * abs(self.move[i]):.1f} cm {_MOVES[i][int(self.move[i] > 0)]}"
            for i in _largest(self.move, _LEAST_MOVE)
            if self.move is not None
        ]
        if abs(self.zoom) > _LEAST_ZOOM:
            steps.append(f"move it {_MOVES[1][self.zoom > 0]} by {abs(self.zoom):.0%} of its distance")
        turns = _largest(self.turn, _LEAST_TURN)
        return steps + [f"{_TURNS[i][int(self.turn[i] > 0)]} by {abs(self.turn[i]):.0f}°" for i in turns]


def _largest(values: np.ndarray | None, least: float) -> list[int]:
    return [] if values is None else [i for i in np.argsort(-np.abs(values)).tolist() if abs(values[i]) > least]
