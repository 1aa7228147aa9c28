"""Find the working plane, and the objects that recur on it, from demonstrations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from anyview.depth.grasps import find_grasps, links_on_hand
from anyview.depth.plane import LARGEST_OBJECT, SAME_COLOUR, PlaneDepth
from anyview.depth.source import PosedImage
from anyview.depth.workspace import KnownObject, Workspace
from anyview.episode.sampling import evenly
from anyview.robots.mesh import robot_mesh
from anyview.robots.model import Robot

Images = Callable[[int], list[PosedImage]]
"""The fixed cameras' pictures in a row of the dataset."""

_EPISODES, _FRAMES = 48, 96  # The most that are looked at: for the plane, and for the objects.
_LOW = 0.15  # Metres above its lowest, within which the hand is at work.
_MARGIN = 0.2  # Metres of table around where it works.
_BELOW_THE_HAND = 0.005, 0.1  # Metres: how far the table usually is under the hand's lowest point, and at most.
_SHORT_OBJECT = 0.06  # Metres. A hand that comes this near the base's plane is taken to work on it.
_AGREE = 0.01  # Metres between heights that count as one.
_IN_LINE = 0.02  # Metres between a grasp and the line of sight of the blob that was grasped.
_LEAST_SIGHTINGS, _MOST_OBJECTS = 5, 8
_STEADY = 0.2  # The median deviation of a known object's size, over its width.


class Evidence(Enum):
    """Where the plane's height comes from, in words."""

    GIVEN = "as given"
    GRASPS = "where the objects must stand to be under the gripper when it closes"
    BASE = "that of the robot's base, which the hand comes close to"
    BASE_AND_GRASPS = "that of the robot's base, which the objects under the closing gripper bear out"
    LOWEST = "just under the lowest that the hand goes"


@dataclass(frozen=True)
class Survey:
    workspace: Workspace
    evidence: Evidence


def survey(
    robot: Robot, joint_positions: np.ndarray, episodes: Sequence[slice], images: Images, height: float | None = None
) -> Survey:
    """Survey the workspace from these episodes' rows of `joint_positions`. A `height` in metres is believed."""
    some = [episodes[i] for i in evenly(len(episodes), _EPISODES)]
    arms = robot.each_arm()
    paths = [
        (number, rows, arm.base_from_ee(joint_positions[rows])[:, :3, 3])
        for number, arm in enumerate(arms)
        for rows in some
    ]
    tips = [own for *_, own in paths]
    lows = [_lowest_point(arms[number], joint_positions[rows][own[:, 2].argmin()]) for number, rows, own in paths]
    lowest = float(np.quantile(lows, 0.1))
    at_work = np.concatenate([own[own[:, 2] < own[:, 2].min() + _LOW, :2] for own in tips])
    low, high = np.quantile(at_work, [0.005, 0.995], axis=0)
    (x, y), side = ((low + high) / 2).tolist(), float((high - low).max() + 2 * _MARGIN)
    grasps = {
        number: found for number, arm in enumerate(arms) if (found := find_grasps(arm, joint_positions)) is not None
    }
    grips = tuple(replace(found.grip, arm=number) for number, found in grasps.items())
    workspace, evidence = Workspace(lowest - _BELOW_THE_HAND[0], (x, y), side, grips), Evidence.GIVEN
    if height is None:
        first_grasps = []
        for number, rows, own in (path for path in paths if path[0] in grasps):
            if len(closing := np.flatnonzero(np.diff(grasps[number].closed[rows].astype(int)) > 0)):
                first_grasps.append((rows.start, own[closing[0] + 1]))
        height, evidence = _choose_height(_height_by_grasps(PlaneDepth(robot, workspace), first_grasps, images), lowest)
    workspace = replace(workspace, height=height)
    objects = _known_objects(PlaneDepth(robot, workspace), _empty_handed(some, joint_positions, workspace), images)
    return Survey(replace(workspace, objects=objects), evidence)


def _lowest_point(robot: Robot, joint_positions: np.ndarray) -> float:
    mesh = robot_mesh(robot)
    heights = mesh.posed(joint_positions)[links_on_hand(robot)[mesh.link_of_vertex], 2]
    return float(heights.min(initial=robot.base_from_ee(joint_positions)[2, 3]))


def _choose_height(by_grasps: float | None, lowest: float) -> tuple[float, Evidence]:
    """Most arms stand on their table, and that is more exact than any picture."""
    if by_grasps is not None:
        return (0.0, Evidence.BASE_AND_GRASPS) if abs(by_grasps) < _AGREE else (by_grasps, Evidence.GRASPS)
    if -_AGREE < lowest < _SHORT_OBJECT:
        return 0.0, Evidence.BASE
    return lowest - _BELOW_THE_HAND[0], Evidence.LOWEST


def _height_by_grasps(trial: PlaneDepth, grasps: list[tuple[int, np.ndarray]], images: Images) -> float | None:
    """Triangulate the foot of the object in an episode's first picture with the place where it is then grasped.

    Lowering the plane moves every blob away from the camera in proportion, so one height puts it under the gripper.
    None unless most grasps agree.
    """
    heights, tried = [], 0
    for row, grasp in grasps:
        for image in images(row):
            blobs, above = trial.split(image).blobs, image.position[2] - trial.workspace.height
            towards = grasp[:2] - image.position[:2]
            along, aside = blobs.forward @ towards, np.abs(blobs.forward @ [towards[1], -towards[0]])
            drop = above * (along / np.maximum(blobs.near + blobs.width / 2, 1e-3) - 1)
            possible = blobs.whole & blobs.solid & (aside < _IN_LINE) & (drop > -2 * _AGREE)
            possible &= (drop < _BELOW_THE_HAND[1]) & (blobs.width > _AGREE) & (blobs.width < LARGEST_OBJECT)
            if possible.any():
                heights.append(trial.workspace.height - drop[possible][blobs.width[possible].argmax()])
            tried += 1
    if len(heights) < _LEAST_SIGHTINGS:
        return None
    agreeing = np.abs(heights - np.median(heights)) < _AGREE
    return float(np.median(heights)) if agreeing.sum() >= max(_LEAST_SIGHTINGS, tried / 3, len(heights) / 2) else None


def _empty_handed(episodes: list[slice], joint_positions: np.ndarray, workspace: Workspace) -> list[int]:
    """Rows in which everything stands on the table: each episode's first, when the hand hides least, and others."""
    rows = np.concatenate([np.arange(x.start, x.stop) for x in episodes])
    chosen = sorted({*(x.start for x in episodes), *rows[evenly(len(rows), _FRAMES)].tolist()})
    return [row for row in chosen if not any(grip.holds(joint_positions[row]) for grip in workspace.grips)]


def _known_objects(plane: PlaneDepth, rows: list[int], images: Images) -> tuple[KnownObject, ...]:
    """Cluster the whole blobs by colour, and keep the clusters that have one size."""
    found = [np.empty((0, 4))]
    for image in (image for row in rows for image in images(row)):
        blobs, workspace = plane.split(image).blobs, plane.workspace
        sizes = plane.stand(image, blobs)
        feet = image.position[:2] + blobs.forward * blobs.near[:, None]
        kept = blobs.whole & blobs.solid & (np.abs(feet - workspace.centre).max(1) < workspace.side / 2)
        kept &= (sizes.width > 2 * _AGREE) & (sizes.width < LARGEST_OBJECT)
        found.append(np.c_[blobs.chromaticity, sizes.width, sizes.height][kept])
    left, objects = np.concatenate(found), list[KnownObject]()
    left = left[evenly(len(left), 2000)]  # Every pair is compared.
    while len(left) >= _LEAST_SIGHTINGS and len(objects) < _MOST_OBJECTS:
        alike = np.abs(left[:, None, :2] - left[:, :2]).max(2) < SAME_COLOUR
        members = alike[alike.sum(1).argmax()]
        if members.sum() < max(_LEAST_SIGHTINGS, len(rows) / 20):
            break
        middle = np.median(left[members], axis=0)
        red, green, width, height = middle.tolist()
        if np.median(np.abs(left[members] - middle)[:, 2:], axis=0).max() < _STEADY * width:
            objects.append(KnownObject((red, green), width, height))
        left = left[~members]
    return tuple(objects)
