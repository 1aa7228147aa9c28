"""Stop before step one if the dataset cannot give what the geometry needs."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from anyview.episode import keys
from anyview.episode.sampling import evenly
from anyview.episode.validation import Locate, require_camera_poses, require_intrinsics, require_metres, require_poses
from anyview.errors import AnyviewError, require_choice
from anyview.store.dataset import Dataset
from anyview.store.frames import Frames

_FRAMES_AN_EPISODE = 5


def choose_cameras(dataset: Dataset, names: str | None) -> list[str]:
    """The cameras in a list with commas, or with None all of them."""
    if not dataset.mounts:
        raise AnyviewError(f"{dataset.root} has no camera: no feature is named {keys.rgb('<camera>')}.")
    chosen = list(dataset.mounts) if names is None else list(dict.fromkeys(name.strip() for name in names.split(",")))
    for name in chosen:
        require_choice("camera", name, dataset.mounts)
    return chosen


@contextmanager
def naming(dataset: Dataset) -> Iterator[None]:
    """Say in an error which of several datasets it is about."""
    try:
        yield
    except AnyviewError as error:
        raise AnyviewError(f"In {dataset.root}: {error}") from error


def require_columns(dataset: Dataset, cameras: list[str], needed: list[str]) -> None:
    """Check all that can be checked without decoding a picture."""
    locate = _locator(dataset)
    for camera in cameras:
        size = dataset.streams[keys.rgb(camera)].size
        other_ways = ", leave the camera out with --cameras," if len(cameras) > 1 else ""
        if keys.intrinsics(camera) in needed:
            for key in (keys.intrinsics(camera), keys.extrinsics(camera)):
                if key not in dataset.columns:
                    raise AnyviewError(
                        f"Camera {camera!r} has no calibration: the dataset lacks {key}. "
                        f"See why with `anyview calibrate`{other_ways} or train with --geometry rgb."
                    )
            require_intrinsics(camera, dataset.columns[keys.intrinsics(camera)], size, locate)
            rows = dataset.trusted_rows([camera])
            require_camera_poses(camera, dataset.columns[keys.extrinsics(camera)][rows], _locator(dataset, rows))
        if keys.depth(camera) in needed:
            if not dataset.has_depth(camera):
                raise AnyviewError(
                    f"Camera {camera!r} has no depth: the dataset lacks {keys.depth(camera)} with is_depth_map set. "
                    "Add it, name the camera in --without-depth, or train with --geometry rays."
                )
            if (depth_size := dataset.streams[keys.depth(camera)].size) != size:
                raise AnyviewError(
                    f"Camera {camera!r} has depth of size {depth_size} and colour of size {size}. "
                    "Align the depth to the colour image."
                )
    if keys.EE_POSES in needed:
        if keys.EE_POSES not in dataset.columns:
            raise AnyviewError(f"The dataset lacks {keys.EE_POSES}, every gripper's pose. Name its robot with --robot.")
        for hands in dataset.columns[keys.EE_POSES].swapaxes(0, 1):
            require_poses(f"The values of {keys.EE_POSES}", hands, locate)
    if keys.EE_POSE in needed:
        if keys.EE_POSE not in dataset.columns:
            raise AnyviewError(f"The dataset lacks {keys.EE_POSE}, the gripper's pose. Add it, or pass --origin base.")
        require_poses(f"The values of {keys.EE_POSE}", dataset.columns[keys.EE_POSE], locate)
    for key in {keys.ACTION, keys.STATE}.intersection(needed):
        if key not in dataset.columns or dataset.columns[key].ndim != 2:
            raise AnyviewError(f"The dataset needs a vector named {key} in each frame to be trained on.")
        if (bad := ~np.isfinite(dataset.columns[key]).all(1)).any():
            raise AnyviewError(f"{key}{locate(int(bad.argmax()))} is NaN or infinite. Mend or delete that episode.")


def require_depth(frames: Frames, cameras: list[str]) -> Frames:
    """Look at the depth of every episode, since one can be in another unit than the rest."""
    for camera in (camera for camera in cameras if keys.depth(camera) in frames.keys):
        untrusted = set(frames.dataset.untrusted([camera]))  # They are left out, and have no estimated depth.
        for episode in (x for x in frames.episodes if x not in untrusted):
            sound_depth(frames, camera, episode)
    return frames


def sound_depth(source: Frames | Dataset, camera: str, episode: int) -> tuple[list[int], np.ndarray]:
    """Return some of an episode's frames, and their depth. It is refused if it is mostly empty, or not in metres."""
    dataset = source.dataset if isinstance(source, Frames) else source
    some, key = evenly(dataset.length(episode), _FRAMES_AN_EPISODE), keys.depth(camera)
    if isinstance(source, Frames):
        depth = source.read_one(key, dataset.bounds[episode] + some)
    else:
        depth = dataset.images(key, episode, some)
    if 2 * len(empty := [x for x, own in zip(some, depth, strict=True) if not own.any()]) > len(some):
        raise AnyviewError(
            f"Camera {camera!r} has no depth in episode {episode}: every pixel is missing or out of range, in frames "
            f"{empty} of those tried. The stream may have stopped. A depth video also comes out so when it is given "
            "the wrong unit; LeRobot takes floats as metres and integers as millimetres."
        )
    require_metres(camera, depth, f" in episode {episode}")
    return some, depth


def _locator(dataset: Dataset, rows: np.ndarray | None = None) -> Locate:
    def locate(row: int) -> str:
        row = row if rows is None else int(rows[row])
        episode = int(dataset.episode_of(np.array(row)))
        return f" in episode {episode}, frame {row - dataset.bounds[episode]},"

    return locate
