"""A contact sheet of a recording's geometry, on which a wrong calibration is plain to see."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from tqdm import tqdm

from anyview.calibration.recovery.dataset import PreparedDataset
from anyview.calibration.search import settle_readings
from anyview.cameras.settings import SourceSettings
from anyview.encoders.geometries import Picture
from anyview.episode import keys
from anyview.episode.batch import as_batch, hands_of, view_of
from anyview.episode.episode import Episode, Footage
from anyview.episode.validation import require_camera_poses, require_intrinsics, require_metres, require_poses
from anyview.errors import require_range
from anyview.files import replacing, require_new
from anyview.geometry.camera import Camera
from anyview.geometry.canonical import CanonicalViews, VirtualCamera, find_workspace
from anyview.geometry.view import View
from anyview.importers.source import Source
from anyview.report.seen import as_trained_on, policy_pictures
from anyview.robots.model import Robot
from anyview.runtime.viewer import Viewer
from anyview.store.episodes import EpisodeSource

_DIRECTIONS = {"from above": (0.0, math.pi / 2), "from +x": (0.0, 0.0), "from +y": (math.pi / 2, 0.0)}
_AXIS_LENGTH = 0.08
_PANEL_INCHES = 3.0
_FRAMES_AT_ONCE = 32

Panel = tuple[str, np.ndarray, Camera | None]
"""A title, an image for each frame, and the camera through which to draw the gripper on them."""


def show(
    source: str | Path,
    out: str | Path,
    episode: int = 0,
    frames: int = 4,
    overwrite: bool = False,
    settings: SourceSettings | None = None,
    checkpoint: str | Path | None = None,
) -> dict[str, Any]:
    """Draw a row for each of some frames: each camera's colour and pointmap, canonical views, and the policy's input.

    Args:
        source: A dataset, or a file of another format.
        out: A picture, or an .rrd file, which gets the whole episode in 3D instead.
        episode: The episode's number.
        frames: How many of its frames to draw.
        overwrite: Replace `out` if it exists.
        settings: Calibration files, the robot's name and the wrist cameras.
        checkpoint: The policy whose input is drawn. By default, what `train` would choose.
    """
    out = Path(out)
    require_range("--frames", frames, 1, 32)
    require_new(out, ".rrd" if out.suffix.lower() == ".rrd" else ".png", overwrite)
    settle_readings(opened := Source(source, settings, episodes=max(episode, 0) + 1))
    numbers = np.unique(np.linspace(0, opened.length(episode) - 1, frames).round().astype(int)).tolist()
    policy = None
    if checkpoint is not None:
        from anyview.runtime.policy import load_policy

        policy = load_policy(checkpoint, "cpu")
    prepared = as_trained_on(opened, episode, policy)
    if out.suffix.lower() == ".rrd":
        return _show_in_3d(prepared, opened.robot, episode, out)
    sample = _sane_frames(prepared, episode, numbers)
    batch = as_batch(sample.columns())
    views = {name: view_of(batch, name) for name in sample.cameras}
    poses = hands_of(batch)
    pictures = policy_pictures(batch, policy)
    panels = _panels(views, poses) + [panel for x in pictures.items() for panel in _policy_panels(*x)]

    ratios = [images.shape[2] / images.shape[1] for _, images, _ in panels]
    figure = Figure((_PANEL_INCHES * sum(ratios), _PANEL_INCHES * len(numbers) + 0.5), layout="constrained")
    grid = figure.subplots(len(numbers), len(panels), squeeze=False, width_ratios=ratios)
    for column, (title, images, camera) in zip(grid.T, panels, strict=True):
        column[0].set_title(title, fontsize=10, parse_math=False)
        for frame, axes in enumerate(column):
            axes.imshow(images[frame], interpolation="nearest" if camera is None else "auto")
            axes.set(xticks=[], yticks=[], autoscale_on=False)
            if camera is not None and poses is not None:
                for hand in poses[frame]:
                    _draw_gripper(axes, camera[frame] if camera.batch_shape else camera, hand)
    for axes, number in zip(grid[:, 0], numbers, strict=True):
        axes.set_ylabel(f"frame {number}")
    if poses is not None:
        figure.supxlabel("The ring is the end effector, with its x, y and z axes in red, green and blue.", fontsize=10)
    with replacing(out) as draft:
        figure.savefig(draft, format="png", dpi=100)

    cameras = [{"name": name, "ee_pixels": _gripper_pixels(view.camera, poses)} for name, view in views.items()]
    sizes = {name: list(picture.rgb.shape[-2:]) for name, picture in pictures.items()}
    return {"image": str(out), "episode": episode, "frames": numbers, "cameras": cameras, "policy_pictures": sizes}


def _show_in_3d(source: EpisodeSource, robot: Robot | None, episode: int, out: Path) -> dict[str, Any]:
    length = source.length(episode)
    with replacing(out) as draft, Viewer(draft, robot) as viewer:
        for numbers in tqdm(list(batched(range(length), _FRAMES_AT_ONCE)), "Drawing", disable=None):
            part = _sane_frames(source, episode, numbers)
            columns = part.columns()
            for frame in range(len(part)):
                viewer.show({key: values[frame] for key, values in columns.items()})
    return {"recording": str(out), "episode": episode, "frames": list(range(length))}


def _sane_frames(source: EpisodeSource, number: int, frames: Sequence[int]) -> Episode:
    """Some frames of an episode. A camera whose recovered pose is not trusted there is left with its colour."""
    episode = source.episode(number, frames)
    if isinstance(source, PreparedDataset):
        lost = {k: Footage(x.rgb, mount=x.mount) for k, x in episode.cameras.items() if number in source.untrusted([k])}
        episode = replace(episode, cameras={**episode.cameras, **lost})
    for name, footage in episode.cameras.items():
        if footage.intrinsics is not None:
            require_intrinsics(name, footage.intrinsics, footage.rgb.shape[1:3])
        if footage.base_from_camera is not None:
            require_camera_poses(name, footage.base_from_camera)
        if footage.depth is not None:
            require_metres(name, footage.depth)
    if episode.base_from_ee is not None:
        require_poses(f"The values of {keys.EE_POSE}", episode.base_from_ee)
    return episode


def _panels(views: dict[str, View], poses: torch.Tensor | None) -> list[Panel]:
    placed = [
        view for view in views.values() if view.depth is not None and view.camera is not None and view.depth.any()
    ]
    if placed:
        centre, width = find_workspace(placed) if poses is None else _around_robot(poses)
    panels: list[Panel] = []
    for name, view in views.items():
        lacks = [part for part, value in [("depth", view.depth), ("calibration", view.camera)] if value is None]
        panels.append((name + (f" (no {' or '.join(lacks)})" if lacks else ""), _image(view.rgb), view.camera))
        if view in placed:
            points, valid = view.pointmap(torch.tensor(centre))
            colours = (0.5 + points / width) * valid.unsqueeze(1)
            panels.append(("pointmap: base x, y, z as red, green, blue", _image(colours), view.camera))
        elif view.depth is not None:
            panels.append(("depth", _image((view.depth / view.depth.max()).unsqueeze(1).expand_as(view.rgb)), None))
    if placed:
        cameras = [VirtualCamera(*x, width, 256, False, centre, clearance=width / 2) for x in _DIRECTIONS.values()]
        for title, view in zip(_DIRECTIONS, CanonicalViews(cameras, reach=3)(placed), strict=True):
            panels.append((f"canonical {title}, {width:.1f} m wide", _image(view.rgb), view.camera))
    return panels


def _policy_panels(name: str, picture: Picture) -> list[Panel]:
    """The colour, and the map's first three channels, stretched to show."""
    height, width = picture.rgb.shape[-2:]
    panels: list[Panel] = [(f"the policy gets: {name}, {width}×{height}", _image(picture.rgb), None)]
    if picture.map is not None and picture.map.any():
        values = picture.map[:, :3]
        valid = 1 if picture.valid is None else picture.valid.unsqueeze(1)
        panels.append(("and with it this map", _image((0.5 + values / (2 * values.abs().max())) * valid), None))
    return panels


def _around_robot(poses: torch.Tensor) -> tuple[tuple[float, float, float], float]:
    """The centre and width of a cube that holds the base and the gripper, with room to spare."""
    low, high = torch.cat([poses[..., :3, 3].reshape(-1, 3), torch.zeros(1, 3)]).aminmax(dim=0)
    x, y, z = ((low + high) / 2).tolist()
    return (x, y, z), 1.2 * float((high - low).max()) + 0.5


def _image(rgb: torch.Tensor) -> np.ndarray:
    return rgb.nan_to_num(0.0).clamp(0, 1).movedim(-3, -1).numpy()


def _draw_gripper(axes: Axes, camera: Camera, base_from_ee: torch.Tensor) -> None:
    origin = base_from_ee[:3, 3]
    pixels, depth = camera.project(torch.cat([origin[None], origin + _AXIS_LENGTH * base_from_ee[:3, :3].T]))
    if (depth > 0).all():
        for tip, colour in zip(pixels[1:], ("red", "lime", "dodgerblue"), strict=True):
            axes.plot(*torch.stack([pixels[0], tip]).T.tolist(), color=colour, linewidth=1.5)
        axes.plot(*pixels[0].tolist(), "o", markersize=9, markerfacecolor="none", color="magenta", markeredgewidth=1.5)


def _gripper_pixels(camera: Camera | None, poses: torch.Tensor | None) -> list[list[float] | None] | None:
    if camera is None or poses is None:
        return None
    pixels, depth = camera.project(poses[:, :1, :3, 3])
    return [pixel.tolist() if z > 0 else None for pixel, z in zip(pixels[:, 0], depth[:, 0], strict=True)]
