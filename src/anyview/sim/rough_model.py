"""Robot models that are not quite the robot that is drawn: self-calibration's, and the one that a dataset keeps."""

from dataclasses import replace

import numpy as np

from anyview.geometry.placement import rigid
from anyview.robots.model import Robot, Shape

_MOST_ERROR = 0.003


def roughened(robot: Robot, seed: int = 0) -> Robot:
    """Each radius and half-size is wrong by up to 3 mm, and each shape is shifted by up to what is left of that."""
    rng = np.random.default_rng(seed)

    def rough(shape: Shape) -> Shape:
        errors, shift = _errors(len(shape.size), rng)
        pose = replace(shape.pose, position=tuple((shape.pose.position + shift).tolist()))
        return replace(shape, size=tuple((shape.size + errors).tolist()), pose=pose)

    return replace(robot, links=tuple(replace(x, shapes=tuple(map(rough, x.shapes))) for x in robot.links))


def misshapen(vertices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A 4×4 matrix that stretches and shifts a mesh as `roughened` does a box, and moves its worst vertex by 3 mm."""
    low, high = vertices.min(0), vertices.max(0)
    errors, shift = _errors(3, rng)
    stretch = errors / ((high - low) / 2)
    shift = shift - stretch * (low + high) / 2
    scale = _MOST_ERROR / np.linalg.norm(vertices * stretch + shift, axis=1).max()
    return rigid(np.diag(1 + scale * stretch), scale * shift)


def bare(robot: Robot) -> Robot:
    return replace(robot, links=tuple(replace(link, shapes=()) for link in robot.links))


def _errors(sizes: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The error of each of a shape's sizes, and its shift."""
    errors, towards = rng.uniform(-_MOST_ERROR, _MOST_ERROR, sizes), rng.normal(size=3)
    return errors, towards / np.linalg.norm(towards) * (_MOST_ERROR - np.abs(errors).max(initial=0))
