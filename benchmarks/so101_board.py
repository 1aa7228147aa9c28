"""A real SO-101 that holds a checkerboard before two webcams, from machanier/tfe-lerobot-so101.

    python benchmarks/so101_board.py FOLDER

Half of the captures go through `anyview.calibrate`. In the others, the board's corners as the arm and the calibration
place them are compared with where OpenCV's PnP sees them.
"""

import json
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import tyro
from scipy.spatial.transform import Rotation

import anyview
from anyview.robots.registry import read_robot

HALVES = {"even": slice(0, None, 2), "odd": slice(1, None, 2)}


def read_captures(folder):
    """The corners, the board, and the arm's five joints in radians as LeRobot reads them."""
    captures, motors = np.load(folder / "captures.npz"), json.loads((folder / "calibration_follower.json").read_text())
    middles = [(motors[name]["range_min"] + motors[name]["range_max"]) / 2 for name in captures["motors"]]
    return captures["corners"], captures["board"], ((captures["counts"] - middles) * 2 * np.pi / 4095)[:, :5]


def calibrate(folder, robot, cameras, half, zeros=True):
    """Without `zeros`, only the hand's poses are given, so that no joint's zero can be fitted."""
    corners, board, joints = read_captures(folder)
    hands = read_robot(robot).moved_by(joints).base_from_ee(joints)
    arm = {"joint_positions": joints[half]} if zeros else {"base_from_ee": hands[half]}
    names = [f"camera_{i}" if len(cameras) > 1 else "camera" for i in cameras]
    lenses = tuple(f"{name}={folder}/calibration_cam_{i}.json" for name, i in zip(names, cameras, strict=True))
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(path := Path(scratch) / "corners.npz", corners=corners[half][:, cameras], board=board, **arm)
        return anyview.calibrate(path, anyview.SourceSettings(calibration=lenses, robot=robot))


def held_out_millimetres(folder, robot, result, entry, camera, half):
    """The corners' mean error outside `half`. The board's place in the hand and its size come from `half` alone."""
    corners, board, joints = read_captures(folder)
    lens, seen = (np.array(entry["K"]), np.array(entry["distortion"])), []
    for pixels in corners[:, camera].astype(float):
        _, turn, shift = cv2.solvePnP(board, pixels, *lens)
        seen.append(Rotation.from_rotvec(turn.ravel()).apply(board) + shift.ravel())
    offsets = [x["value"] for x in result["joint_offsets"].values()] or 0
    hand_from_camera = np.linalg.inv(read_robot(robot).moved_by(joints).base_from_ee(joints + offsets))
    hand_from_camera = hand_from_camera @ entry["base_from_camera"]
    rays, lenses = np.array(seen) @ hand_from_camera[:, :3, :3].mT, hand_from_camera[:, None, :3, 3]
    own_rays, own_lenses = (x[half] - x[half].mean(0) for x in (rays, lenses))
    in_hand = lenses - rays * np.sum(own_rays * own_lenses) / np.sum(own_rays**2)
    others = np.delete(in_hand, half, axis=0)
    return float(1000 * np.linalg.norm(others - in_hand[half].mean(0), axis=2).mean())


def main(folder: tyro.conf.Positional[Path], robot: str = "so101") -> None:
    from timing import publish

    figures = {}
    for cameras, zeros in [([0], False), ([0], True), ([1], True), ([0, 1], True)]:
        for name, half in HALVES.items():
            start = time.process_time()
            result = calibrate(folder, robot, cameras, half, zeros)
            seconds, pairs = time.process_time() - start, list(zip(result["cameras"], cameras, strict=True))
            terms = {joint: x for joint, x in result["joint_offsets"].items() if x["std"] is not None}
            figures[f"cameras {cameras}, {name} captures, zeros {'fitted' if zeros else 'held'}"] = {
                "trusted": [entry["trusted"] for entry, _ in pairs],
                "held_out_mm": [round(held_out_millimetres(folder, robot, result, *x, half), 2) for x in pairs],
                "zeros_degrees": {j: np.degrees([x["value"], x["std"]]).round(1).tolist() for j, x in terms.items()},
                "camera_heights_mm": [round(1000 * entry["base_from_camera"][2][3]) for entry, _ in pairs],
                "cpu_seconds": round(seconds, 2),
            }
    publish("so101-board", figures)


if __name__ == "__main__":
    tyro.cli(main)
