"""Rough cameras from nothing: those through which the model moves as the picture does."""

from dataclasses import dataclass

import cv2
import numpy as np
from numba import njit
from scipy.spatial.transform import Rotation

from anyview.calibration.methods.colour.clips import Clip, Trajectory
from anyview.cameras.lens import resize
from anyview.geometry.placement import centred_intrinsics, look_at, pixel_rays, rigid
from anyview.robots.kinematics import link_poses

_WIDTH = 160  # Pixels. Flow is measured at twice this.
_POINTS = 600
_LATENCIES = np.array([-0.05, 0.05, 0.15, 0.25])  # Seconds.
_FOCALS = 0.35, 1.8  # In picture widths: fields of view from 110° to 30°.
_DISTANCES = 0.2, 3.0  # In arm lengths.
_UPRIGHT = 0.7  # The share of the guesses that are. Cameras also look straight down, or hang from the ceiling.
_CHANGED = 14.0  # Levels of 255 by which a pixel differs from its background where something stands before it.
# For each round: the cameras kept, the points that score them, the steps that each tries, their size, and the blur.
_ROUNDS = (30_000, 60, 0, 0.0, 3.0), (200, 100, 120, 1.0, 2.0), (40, 200, 200, 0.5, 1.0), (12, 500, 200, 0.25, 0.0)
_MOST_AREA = 1.5  # Pictures, that the arm would fill if all its points were as large as one.
_TURN, _SHIFT, _FOCAL, _LATENCY, _TERMS = 0, 9, 12, 13, 14  # Where a guess keeps each of its numbers.


@dataclass(frozen=True, eq=False)
class Guess:
    base_from_camera: np.ndarray
    focal: float
    """In picture widths."""
    latency: float
    """In frames."""
    score: float
    """The share of the picture's motion that it explains."""


def search(
    trajectory: Trajectory, clip: Clip, later: Clip | None, focal: float | None = None, seed: int = 0
) -> list[Guess]:
    """Find some clearly different cameras that may have seen `clip`, best first.

    `later` has for each frame one in which the arm has moved a little further. Stills have none, and are judged only
    by what stands before their background. `focal` is in picture widths, if it is known.
    """
    rng, maps = np.random.default_rng(seed), _motion_maps(clip, later)
    latencies = np.zeros(2) if trajectory.fps is None else _LATENCIES * trajectory.fps
    points, anchor = _model_points(trajectory, clip.rows, clip.rows if later is None else later.rows, latencies, rng)
    flow = np.square(maps[..., :2]).sum(3)
    moving = flow / (flow + 1) + maps[..., 2].clip(min=0) / 2
    if not moving.any():
        return []
    guesses, scores = _proposals(points, moving, trajectory.size, focal, rng), np.zeros(_ROUNDS[0][0])
    for count, used, steps, stride, blur in _ROUNDS:
        guesses = guesses[_distinct(guesses, scores, count) if steps else slice(None)]
        blurred = np.stack([cv2.GaussianBlur(x, (0, 0), blur) for x in maps]) if blur else maps
        moves = rng.normal(0, stride, (len(guesses), steps, 8)) * (rng.random((len(guesses), steps, 8)) < 0.5)
        moves[..., 6] *= focal is None
        some = np.ascontiguousarray(points[:, :, :used])
        scores = _climb(guesses, moves, some, blurred) / moving.sum()
    found = []
    for best in _distinct(guesses, scores, len(guesses)):
        guess, turn = guesses[best], guesses[best, _TURN:_SHIFT].reshape(3, 3)
        pose = rigid(turn.T, anchor - turn.T @ guess[_SHIFT:_FOCAL])
        latency = float(np.interp(guess[_LATENCY], range(len(latencies)), latencies))
        found.append(Guess(pose, guess[_FOCAL] / _WIDTH, latency, float(scores[best])))
    return found


def _motion_maps(clip: Clip, later: Clip | None) -> np.ndarray:
    """(t h w 3): the optical flow, and from -1 to 1 whether something stands before the background."""
    size = round(_WIDTH * clip.size[0] / clip.size[1]), _WIDTH
    maps, small = np.zeros((len(clip), *size, 3), np.float32), np.stack([resize(x, size) for x in clip.rgb])
    for scene in np.unique(clip.scenes):
        own = small[clip.scenes == scene]
        squared = np.square(own - np.median(own, axis=0).astype(np.float32)).mean(3)
        maps[clip.scenes == scene, ..., 2] = (squared - _CHANGED**2) / (squared + _CHANGED**2)
    if later is not None:
        dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        for own, pair in zip(maps, zip(clip.rgb, later.rgb, strict=True), strict=True):
            first, second = (cv2.cvtColor(resize(x, (2 * size[0], 2 * size[1])), cv2.COLOR_RGB2GRAY) for x in pair)
            own[..., :2] = resize(dis.calc(first, second, None), size) / 2  # type: ignore[call-overload]
            # Flow spreads from the arm over a bare wall. Where nothing nearby changed, nothing moved.
            change = cv2.GaussianBlur(
                np.square(resize(cv2.absdiff(first, second)[..., None], size), dtype="f"), (0, 0), 2
            )
            own[..., :2] *= (change > 3)[..., None]
    return maps


def _model_points(
    trajectory: Trajectory, rows: np.ndarray, later: np.ndarray, latencies: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Points on the arm's outside, mostly where it moves, and the anchor from which they are measured.

    They are (latencies t n 11): the place, the later place, the normal, the area, and how far it leaves its place.
    """
    local, normals, links, area = _outside(trajectory, trajectory.at(rows[:1], 0)[0])
    poses = np.stack([[link_poses(trajectory.robot, trajectory.at(x, y)) for x in (rows, later)] for y in latencies])
    places = np.einsum("tnij,nj->tni", poses[1, 0][:, links, :3], local)
    travel = np.linalg.norm(places.std(0), axis=1)
    chance = (travel / travel.max() + 0.2) ** 2 if travel.any() else np.ones(len(travel))
    picked = rng.choice(len(local), _POINTS, p=chance / chance.sum())
    places = np.einsum("lktnij,nj->kltni", poses[:, :, :, links[picked], :3], local[picked])
    normals = np.einsum("ltnij,nj->ltni", poses[:, 0][:, :, links[picked], :3, :3], normals[picked])
    gaps = np.linalg.norm(places[0, 1][:, None] - places[0, 1], axis=3)
    leaves = np.median(gaps / (gaps + 0.05 * trajectory.size), axis=1) ** 2
    anchor = places[0].mean((0, 1, 2))
    extra = np.stack(np.broadcast_arrays(area * chance.sum() / chance[picked], leaves, normals[..., 0])[:2], axis=3)
    return np.concatenate([*(places - anchor), normals, extra], axis=3, dtype=np.float32), anchor


def _outside(trajectory: Trajectory, joints: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """What shows of the robot from all round: homogeneous points and normals in their links, the links, the area."""
    mesh, poses = trajectory.mesh, link_poses(trajectory.robot, joints)
    vertices, size, views = mesh.placed(poses), (64, 64), Rotation.create_group("T").apply([0.2, 0.5, 0.84])
    middle, width = (vertices.min(0) + vertices.max(0)) / 2, np.linalg.norm(np.ptp(vertices, axis=0))
    intrinsics, points, normals, links = centred_intrinsics(0.1, size), [], [], []
    for towards in views:
        pose = look_at(middle + 10 * width * towards, middle)
        depth, face = (x.ravel() for x in mesh.draw(joints, intrinsics, pose, size))
        corners = vertices[mesh.faces[face[face >= 0]]]
        normal = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        normals.append(normal / np.copysign(np.linalg.norm(normal, axis=1), normal @ towards)[:, None])
        points.append((pixel_rays(intrinsics, size) * depth[:, None])[face >= 0] @ pose[:3, :3].T + pose[:3, 3])
        links.append(mesh.link_of_face[face[face >= 0]])
    on = np.concatenate(links)
    link_from_base = np.linalg.inv(poses)[on]
    local = np.einsum("nij,nj->ni", link_from_base, np.c_[np.concatenate(points), np.ones(len(on))])
    turned = np.einsum("nij,nj->ni", link_from_base[:, :3, :3], np.concatenate(normals))
    return local, turned, on, float(4 * (width / size[0]) ** 2 / len(views))  # From all round, a quarter shows.


def _proposals(
    points: np.ndarray, moving: np.ndarray, arm: float, focal: float | None, rng: np.random.Generator
) -> np.ndarray:
    """Cameras that each put one point of the arm on one moving pixel."""
    count, (height, width) = _ROUNDS[0][0], moving.shape[1:]
    chance = np.square(moving.ravel(), dtype=float)
    frame, v, u = np.unravel_index(rng.choice(moving.size, count, p=chance / chance.sum()), moving.shape)
    focals = _WIDTH * (_log_uniform(_FOCALS, count, rng) if focal is None else np.full(count, focal))
    rays = np.c_[(u - (width - 1) / 2) / focals, (v - (height - 1) / 2) / focals, np.ones(count)]
    upright = rng.random(count) < _UPRIGHT
    roll = np.where(upright, rng.normal(0, 0.1, count), rng.uniform(-np.pi, np.pi, count))
    pitch = np.where(upright, rng.uniform(-0.2, 1.3, count), rng.uniform(0, np.pi / 2, count))
    turns = Rotation.from_euler("zxz", np.c_[rng.uniform(-np.pi, np.pi, count), np.pi / 2 + pitch, roll]).as_matrix()
    on_arm = points[1, frame, rng.integers(points.shape[2], size=count), :3]
    distances = arm * _log_uniform(_DISTANCES, count, rng)
    shifts = rays * distances[:, None] - np.einsum("nij,nj->ni", turns, on_arm)
    return np.c_[turns.reshape(-1, 9), shifts, focals, rng.uniform(0, len(points) - 2, count)]


def _log_uniform(limits: tuple[float, float], count: int, rng: np.random.Generator) -> np.ndarray:
    return np.exp(rng.uniform(np.log(limits[0]), np.log(limits[1]), count))


def _distinct(guesses: np.ndarray, scores: np.ndarray, count: int) -> list[int]:
    """The best guesses, without any that is much like a better one."""
    order = np.argsort(-scores)[: 4 * count]
    turns, shifts = guesses[order, _TURN:_SHIFT], guesses[order, _SHIFT:_FOCAL]
    seen = np.c_[shifts[:, :2] * guesses[order, _FOCAL, None] / _WIDTH, guesses[order, _FOCAL] / _WIDTH]
    seen /= shifts[:, 2:]
    alike = (turns @ turns.T > 1 + 2 * np.cos(0.2)) & (np.abs(seen[:, None] - seen).max(2) < 0.1)
    return order[~np.triu(alike, 1).any(0)][:count].tolist()


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _climb(guesses: np.ndarray, moves: np.ndarray, points: np.ndarray, maps: np.ndarray) -> np.ndarray:
    """Try each of its `moves` on each guess, keeping those that raise its score. Returns the scores."""
    scores, trial = np.empty(len(guesses)), np.empty(_TERMS)
    for i in range(len(guesses)):
        guess = guesses[i]
        scores[i] = _score(guess, points, maps)
        for step in range(moves.shape[1]):
            _move(guess, moves[i, step] * (1 - 0.8 * step / moves.shape[1]), len(points) - 1, trial)
            score = _score(trial, points, maps)
            if score > scores[i]:
                scores[i] = score
                guess[:] = trial
    return scores


@njit(cache=True, nogil=True, error_model="numpy")
def _move(guess: np.ndarray, move: np.ndarray, latest: int, moved: np.ndarray) -> None:
    """Orbit the anchor, slide it over the picture, zoom, dolly and zoom at once, and delay."""
    moved[:] = guess
    for axis in range(3):
        cosine, sine, a, b = np.cos(0.2 * move[axis]), np.sin(0.2 * move[axis]), 3 * axis, 3 * ((axis + 1) % 3)
        for k in range(3):
            moved[a + k], moved[b + k] = (
                cosine * moved[a + k] - sine * moved[b + k],
                sine * moved[a + k] + cosine * moved[b + k],
            )
    for k in range(2):
        moved[_SHIFT + k] += 5 * move[3 + k] * guess[_SHIFT + 2] / guess[_FOCAL]
    moved[_SHIFT:_FOCAL] *= np.exp(0.12 * move[5])
    if move[6]:
        moved[_FOCAL] = min(max(guess[_FOCAL] * np.exp(0.25 * move[6]), _FOCALS[0] * _WIDTH), _FOCALS[1] * _WIDTH)
        moved[_SHIFT + 2] *= moved[_FOCAL] / guess[_FOCAL]
    moved[_LATENCY] = min(max(guess[_LATENCY] + 0.5 * move[7], 0), latest - 1e-6)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _score(guess: np.ndarray, points: np.ndarray, maps: np.ndarray) -> float:
    """The pixels whose motion the model explains, less those that it covers although they are still."""
    height, width = maps.shape[1:3]
    r0, r1, r2, r3, r4, r5, r6, r7, r8, tx, ty, tz, focal, latency = guess
    early, share, total = int(latency), latency - int(latency), 0.0
    for t in range(points.shape[1]):
        for n in range(points.shape[2]):
            a, b = points[early, t, n], points[early + 1, t, n]
            px, py, pz = a[0] + share * (b[0] - a[0]), a[1] + share * (b[1] - a[1]), a[2] + share * (b[2] - a[2])
            x, y, z = (
                r0 * px + r1 * py + r2 * pz + tx,
                r3 * px + r4 * py + r5 * pz + ty,
                r6 * px + r7 * py + r8 * pz + tz,
            )
            zoom = focal / z
            u, v = x * zoom + width / 2, y * zoom + height / 2
            if z < 0.01 or u < 0 or v < 0 or u >= width or v >= height:
                continue
            facing = -x * (r0 * a[6] + r1 * a[7] + r2 * a[8]) - y * (r3 * a[6] + r4 * a[7] + r5 * a[8])
            facing -= z * (r6 * a[6] + r7 * a[7] + r8 * a[8])
            if facing <= 0:
                continue
            px, py, pz = a[3] + share * (b[3] - a[3]), a[4] + share * (b[4] - a[4]), a[5] + share * (b[5] - a[5])
            later = focal / max(r6 * px + r7 * py + r8 * pz + tz, 0.01)
            seen = maps[t, int(v), int(u)]
            du = (r0 * px + r1 * py + r2 * pz + tx) * later - x * zoom - seen[0]
            dv = (r3 * px + r4 * py + r5 * pz + ty) * later - y * zoom - seen[1]
            flow, miss = seen[0] ** 2 + seen[1] ** 2, du * du + dv * dv
            noise = 0.5 + 0.15 * flow
            gain = flow / (flow + noise) - miss / (miss + noise) + 0.5 * a[10] * seen[2]
            area = a[9] * facing / z * zoom**2
            # One point that is very near stands for much of the picture, and a lucky one must not win.
            total += gain * (area if gain < 0 else min(area, _MOST_AREA * width * height))
    return total / points.shape[2]
