"""Faults that show in colour and depth alone."""

from collections.abc import Iterator

import numpy as np

from anyview.calibration.check.faults import FLIPS, Clip, Repair
from anyview.cameras.depth_edges import edge_agreement, edge_agreements
from anyview.episode.sampling import evenly

_FRAMES = 4
_LEAST_SHIFT = 2  # Pixels.
_CLEARLY = 1.25


def picture_faults(clip: Clip) -> Iterator[tuple[str, str]]:
    """Each one's kind and cause."""
    some = evenly(len(clip.depth), _FRAMES)
    rgb, depth = clip.rgb[some], clip.depth[some]
    levels = np.unique(depth[depth > 0][:: 1 + depth.size // 200_000])
    if 8 < len(levels) <= 256 and np.diff(levels).min() >= 0.0029 * np.clip(levels[-1], 0.5, 1):
        yield "depth_lossy", (
            f"The depth has only {len(levels)} levels, {1000 * np.median(np.diff(levels)):.0f} mm apart, as after "
            "8-bit video. Store it as 16-bit images or as LeRobot's depth video"
        )  # fmt: skip
    if rgb.shape[:3] != depth.shape:
        yield "depth_misaligned", "Depth and colour differ in size. Give both lenses with --calibration"
        return
    reach = 4 + min(depth.shape[1:]) // 40
    scores = edge_agreements(rgb, depth, reach)
    down, across = np.subtract(np.unravel_index(scores.argmax(), scores.shape), reach)
    here = scores[reach - 1 : reach + 2, reach - 1 : reach + 2].max()
    flips = {
        words: edge_agreement(flip(rgb).copy(), depth) for words, flip in FLIPS.items() if flip(rgb).shape == rgb.shape
    }
    if max(flips.values()) > _CLEARLY * scores.max():
        yield "image_flipped", f"Of colour and depth, one is {max(flips, key=flips.__getitem__)} and the other is not"
    elif max(abs(down), abs(across)) >= _LEAST_SHIFT and scores.max() > _CLEARLY * here:
        yield "depth_misaligned", (
            f"The depth is not aligned to the colour: its edges belong {across} pixels to the right and {down} down. "
            "Align it in the camera's driver, or give both lenses with --calibration"
        )  # fmt: skip


def buffer_signature(clip: Clip) -> Repair | None:
    """Too flat for the arm to show in it, so it is named from its range alone."""
    low, high = np.quantile(clip.depth[clip.depth > 0], [0.001, 0.999])
    cause = f"All depth lies between {low:.3f} and {high:.3f}: it is a normalised depth buffer, not metres"
    return (
        Repair("depth_meaning", f"{cause}. Convert it with the near and far planes", lambda x: x)
        if 0.8 < low < high <= 1
        else None
    )
