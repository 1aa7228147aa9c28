"""Look for the arm in one picture, from every side or near a pose, by where the picture has the arm's colours."""

from collections.abc import Sequence

import cv2
import numpy as np
from numba import njit
from scipy.spatial.transform import Rotation

from anyview.calibration.live.appearance import BIN_COUNT, part_of_face
from anyview.calibration.live.fit import SETTLE, Fit, Schedule, refine
from anyview.calibration.live.outline import COARSE, FINE, MEDIUM, Frame
from anyview.calibration.methods.colour.edges import colour_bins
from anyview.cameras.lens import rescaled
from anyview.depth.grasps import links_on_hand
from anyview.geometry.placement import direction, look_at, rigid
from anyview.geometry.poses import apart, exponential
from anyview.geometry.projection import in_camera_frame
from anyview.geometry.raster import rasterise

_AZIMUTHS, _ELEVATIONS, _TURN = 20, 7, np.radians(18)  # The sides from which the model is drawn, and their spacing.
_LOWEST = np.radians(-18)
_SAMPLES = 90  # Points on the arm, seen from one side. As many lie just beside it.
_SIZES = 1 / 48, 1 / 4  # A link's thickness over the picture's width.
_DISTANCES, _ZOOM = (4, 60), 1.25  # In thicknesses of a link, and from one that is tried to the next.
_MAP_DETAIL, _MAP_WIDTH = 4, 320  # Pixels across a link in a map of evidence, and the widest that it starts from.
_PLACES = 80  # For the hand, at each distance.
_EVIDENCE = -2.5, 2.5  # The logarithm of the most that one pixel says against the arm, and for it.
_BESIDE = 0.5  # How much the arm's colours count against a pose where they lie just beside it.
_KNOCK = np.radians(8)  # The spread of a knock about each axis.
_NUDGES, _NUDGE = 8, np.radians(4)  # The best pose is fitted again from so many small turns about the hand.
_FAR = 50.0  # The model is drawn from so many times its radius, which is almost without perspective.
_ROUNDS: list[tuple[int, Schedule]] = [
    (64, [(COARSE, (4, 3)), (COARSE, (3, 2)), (MEDIUM, (3, 2))]),
    (16, [(MEDIUM, (4, 3, 2)), (MEDIUM, (3, 2)), (MEDIUM, (2, 1.5)), (FINE, (2, 1.5))]),
    (5, SETTLE),
]
"""How many poses are kept, and how they are refined."""


def search_everywhere(frames: Sequence[Frame], zeros: np.ndarray, roll: float, rng: np.random.Generator) -> list[Fit]:
    """Return the best distinct poses, best first, of a camera that is rolled by about so many radians."""
    arm, (width, focal) = frames[0].arm, (frames[0].rgb.shape[1], abs(frames[0].intrinsics[0, 0]))
    sides = _sides() + rng.uniform(-_TURN / 2, _TURN / 2, 2)
    rolled = Rotation.from_euler("z", roll).as_matrix()
    turns = np.array([_facing(*side)[:3, :3] @ rolled for side in sides])
    nearest, furthest = np.clip(focal / width / np.array(_SIZES[::-1]), *_DISTANCES) * arm.thickness
    distances = nearest * _ZOOM ** np.arange(rng.uniform(-0.5, 0.5), np.log(furthest / nearest) / np.log(_ZOOM) + 1)
    return _narrow_down(frames, _guesses(frames[0], zeros, turns, distances, _ROUNDS[0][0], rng), 1, rng)


def search_near(frames: Sequence[Frame], fit: Fit, rng: np.random.Generator) -> list[Fit]:
    """Do the same for a camera that was knocked from this pose."""
    pose = fit.base_from_camera
    turns = pose[:3, :3] @ Rotation.from_rotvec(rng.normal(0, _KNOCK, (60, 3))).as_matrix()
    distances = np.linalg.norm(in_camera_frame(frames[0].hands, pose), axis=1).min() * np.array([0.85, 1, 1.18])
    guesses = _guesses(frames[0], fit.zeros, turns, distances, 12, rng)
    aimed = [Fit(_aimed_like(pose, x.base_from_camera, frames[0].hands[0]), fit.zeros) for x in guesses[:8]]
    return _narrow_down(frames, [fit, *aimed, *guesses], 3, rng)


def roll_of(base_from_camera: np.ndarray) -> float:
    """Return the quarter turns, in radians, by which a camera is turned from upright. One that looks down has none."""
    right, down = -base_from_camera[2, :2]
    return float(np.round(np.arctan2(right, down) / (np.pi / 2)) * np.pi / 2) if np.hypot(right, down) > 0.3 else 0.0


def _narrow_down(frames: Sequence[Frame], fits: list[Fit], thinning: int, rng: np.random.Generator) -> list[Fit]:
    for number, (count, schedule) in enumerate(_ROUNDS):
        fits = [refine(frames if number else frames[:1], x, schedule) for x in fits[: max(count // thinning, 3)]]
        fits = _distinct(sorted(fits, key=lambda x: -x.score), frames[0], 0.5, np.radians(6), len(fits))
    best, hand = fits[0], frames[0].hands.mean(0)
    for turn in rng.normal(0, _NUDGE, (_NUDGES, 3)):
        start = Fit(exponential(np.append(turn, np.zeros(3)), hand) @ best.base_from_camera, best.zeros)
        best = max(best, refine(frames, start, _ROUNDS[1][1][1:]), key=lambda x: x.score)
    return [refine(frames, best, SETTLE[1:]), *fits[1:]]


def _aimed_like(pose: np.ndarray, other: np.ndarray, point: np.ndarray) -> np.ndarray:
    """A camera turned where it stands, so that it has a point at the pixel where another has it."""
    rays = [in_camera_frame(point, x) for x in (pose, other)]
    return pose @ rigid(Rotation.align_vectors(*rays)[0].as_matrix())


def _distinct(fits: Sequence[Fit], frame: Frame, thicknesses: float, radians: float, most: int) -> list[Fit]:
    kept = list(fits[:1])
    for fit in fits[1:]:
        pose = fit.base_from_camera
        gaps = apart(np.array([x.base_from_camera for x in kept]), pose, in_camera_frame(frame.hands[0], pose))
        if len(kept) == most:
            break
        if ((gaps[0] > thicknesses * frame.arm.thickness) | (gaps[1] > radians)).all():
            kept.append(fit)
    return kept


def _guesses(
    frame: Frame, zeros: np.ndarray, turns: np.ndarray, distances: np.ndarray, count: int, rng: np.random.Generator
) -> list[Fit]:
    """Try each of the camera's `turns` with a hand at each distance and likely pixel. Each distance keeps its best."""
    arm, mesh = frame.arm, frame.arm.mesh
    vertices, holders = mesh.placed(frame.links(zeros)), arm.robot.each_arm()
    on_hand = links_on_hand(holders[rng.integers(len(holders))])
    own = vertices[on_hand[mesh.link_of_vertex]]
    hand = (own.min(0) + own.max(0)) / 2 if len(own) else frame.hands[0]
    points, parts, areas = _silhouettes(frame, vertices - hand)

    picture, _ = frame.level(int(np.ceil(np.log2(max(frame.rgb.shape[1] / _MAP_WIDTH, 1)))))
    used, bins = np.unique(part_of_face(mesh)), colour_bins(picture)
    ratios = np.log((arm.colours[used] + 0.02 / BIN_COUNT) / (frame.background + 0.2 / BIN_COUNT)).clip(*_EVIDENCE)
    of_hand = ratios[on_hand[used // 2]].max(0, initial=_EVIDENCE[0])
    evidence = np.stack([*ratios, -_BESIDE * ratios.max(0).clip(min=0), of_hand]).take(bins, axis=1)
    parts, found = np.where(parts < 0, len(used), np.searchsorted(used, parts)), []
    for distance in distances:
        shrink = _MAP_DETAIL * distance / (arm.thickness * abs(frame.intrinsics[0, 0]))
        height, width = np.clip(np.multiply(frame.rgb.shape[:2], shrink), 4, bins.shape).astype(int).tolist()
        maps = np.stack([cv2.resize(x, (width, height), interpolation=cv2.INTER_AREA) for x in evidence])
        intrinsics = rescaled(frame.intrinsics, frame.rgb.shape[:2], (height, width))
        rays = _likely_pixels(maps[-1]) @ np.linalg.inv(intrinsics).T
        places = distance * rays / np.linalg.norm(rays, axis=1, keepdims=True)
        scores = _scores(maps, intrinsics, turns, places, points, parts, areas)
        turn, place = np.unravel_index(np.argsort(-scores, axis=None)[:100], scores.shape)
        poses = rigid(turns[turn], hand - np.matvec(turns[turn], places[place]))
        found.append(_distinct([Fit(x, zeros) for x in poses], frame, 1.5, 1.5 * _TURN, -(-count // len(distances))))
    return [own[rank] for rank in range(count) for own in found if rank < len(own)]


def _likely_pixels(evidence: np.ndarray) -> np.ndarray:
    """(n 3): where a hand's middle may be, half a link apart. It may be just outside the picture."""
    margin, step = _MAP_DETAIL, _MAP_DETAIL // 2
    padded = cv2.blur(
        cv2.copyMakeBorder(evidence, margin, margin, margin, margin, cv2.BORDER_REPLICATE), (_MAP_DETAIL + 1,) * 2
    )
    padded = (padded - 0.5 * cv2.blur(padded, (4 * _MAP_DETAIL + 1,) * 2))[::step, ::step]
    v, u = np.unravel_index(np.argsort(-padded, axis=None)[:_PLACES], padded.shape)
    return np.stack([step * u - margin, step * v - margin, np.ones(len(u))], axis=1)


def _sides() -> np.ndarray:
    """(n 2): azimuths and elevations."""
    return np.array([(a * _TURN, _LOWEST + e * _TURN) for e in range(_ELEVATIONS) for a in range(_AZIMUTHS)])


def _facing(azimuth: float, elevation: float) -> np.ndarray:
    """An upright camera at a unit distance on this side of the origin."""
    return look_at(direction(azimuth, elevation), (0, 0, 0), direction(azimuth, elevation + np.pi / 2))


def _silhouettes(frame: Frame, vertices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each side: points on the arm and beside it, each one's part or -1, and the square metres it stands for."""
    mesh, pixel = frame.arm.mesh, frame.arm.thickness / 3
    radius = float(np.linalg.norm(vertices, axis=1).max()) + 4 * pixel
    side, focal = int(2 * radius / pixel), _FAR * radius / pixel
    intrinsics = np.array([[focal, 0, side / 2], [0, focal, side / 2], [0, 0, 1]])
    points, parts = np.zeros((len(_sides()), 2 * _SAMPLES, 3)), np.full((len(_sides()), 2 * _SAMPLES), -1)
    areas, near, far = np.zeros(parts.shape), np.ones((3, 3), np.uint8), np.ones((5, 5), np.uint8)
    for number, angles in enumerate(_sides()):
        to_pixels = intrinsics @ _facing(*angles)[:3, :3].T
        origin = intrinsics[:, 2] * _FAR * radius
        depth, face = rasterise(vertices @ to_pixels.T + origin, mesh.faces, (side, side))
        spread = cv2.dilate(depth, far)
        beside = (spread > 0) & (cv2.dilate(depth, near) == 0)
        for own, mask, depths in [(slice(_SAMPLES), face >= 0, depth), (slice(_SAMPLES, None), beside, spread)]:
            if len(pixels := np.flatnonzero(mask)):
                v, u = np.divmod(pixels[np.arange(_SAMPLES) * len(pixels) // _SAMPLES], side)
                scaled = np.stack([u, v, np.ones(_SAMPLES)], axis=1) * depths[v, u, None]
                points[number, own] = (scaled - origin) @ np.linalg.inv(to_pixels).T
                parts[number, own] = np.where(face[v, u] < 0, -1, part_of_face(mesh)[face[v, u]])
                areas[number, own] = len(pixels) * pixel**2 / _SAMPLES
    return points, parts, areas


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _scores(
    maps: np.ndarray,
    intrinsics: np.ndarray,
    turns: np.ndarray,
    places: np.ndarray,
    points: np.ndarray,
    parts: np.ndarray,
    areas: np.ndarray,
) -> np.ndarray:
    """(turns places): the evidence under the arm, where the camera has that turn and sees the hand at that place."""
    scores, (fx, fy, cx, cy) = np.zeros((len(turns), len(places))), intrinsics.ravel()[np.array([0, 4, 2, 5])]
    for t in range(len(turns)):
        r = turns[t]
        for p in range(len(places)):
            x0, y0, z0 = places[p]
            east, north, up = -(r[:, 0] * x0 + r[:, 1] * y0 + r[:, 2] * z0)
            row = round((np.arctan2(up, np.hypot(east, north)) - _LOWEST) / _TURN)
            side = min(max(row, 0), _ELEVATIONS - 1) * _AZIMUTHS + round(np.arctan2(north, east) / _TURN) % _AZIMUTHS
            for n in range(points.shape[1]):
                a, b, c = points[side, n, 0], points[side, n, 1], points[side, n, 2]
                z = z0 + a * r[0, 2] + b * r[1, 2] + c * r[2, 2]
                u = fx * (x0 + a * r[0, 0] + b * r[1, 0] + c * r[2, 0]) / z + cx + 0.5
                v = fy * (y0 + a * r[0, 1] + b * r[1, 1] + c * r[2, 1]) / z + cy + 0.5
                if z > 0 and 0 <= u < maps.shape[2] and 0 <= v < maps.shape[1]:
                    scores[t, p] += maps[parts[side, n], int(v), int(u)] * areas[side, n] / max(z, z0 / 2) ** 2
    return scores
