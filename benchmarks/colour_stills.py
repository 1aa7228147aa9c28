"""Calibration from colour alone on real stills of a KUKA LBR Med 7, against the source's own estimate from depth.

    python benchmarks/colour_stills.py DATA

DATA holds `rgbd/lbr_med7_zed2i_*.npz` and `robots/med7`, from lbr-stack/roboreg and lbr-stack/lbr_fri_ros2_stack.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tyro
from timing import publish

from anyview.calibration.calibrate import calibrate
from anyview.cameras.settings import SourceSettings
from anyview.geometry.poses import pose_error

INPUTS = {"colour": ("rgb", "joint_positions"), "colour and K": ("rgb", "joint_positions", "K")}


def trial(data: Path, poses: int, inputs: tuple[str, ...]) -> dict:
    arrays = np.load(data / "rgbd" / f"lbr_med7_zed2i_{poses}poses.npz")
    with TemporaryDirectory() as folder:
        np.savez(path := Path(folder) / "stills.npz", **{key: arrays[key] for key in inputs})
        found = calibrate(path, SourceSettings(robot=data / "robots" / "med7" / "med7.urdf"), workers=1)
    camera = max(found["cameras"], key=lambda x: x["trusted"])
    row = {"poses": len(found["cameras"]), "seconds": found["seconds"]}
    row |= {key: camera[key] for key in ("trusted", "reason", "agreement", "uncertainty")}
    if camera["base_from_camera"] is None:
        return row
    pose, flanges = np.array(camera["base_from_camera"]), arrays["base_from_ee"][:, :3, 3]
    metres, degrees = np.mean([pose_error(pose, arrays["base_from_camera"], x) for x in flanges], 0)
    seen = (flanges - arrays["base_from_camera"][:3, 3]) @ arrays["base_from_camera"][:3, :3]
    placed = seen @ (pose[:3, :3] @ np.linalg.solve(camera["K"], arrays["K"])).T + pose[:3, 3]
    row["through_own_K_mm"] = 1000 * np.linalg.norm(placed - flanges, axis=1).mean()  # From its true pixel and depth.
    return row | {"mm": 1000 * metres, "degrees": degrees, "K": camera["K"], "true_K": arrays["K"].tolist()}


def main(data: tyro.conf.Positional[Path]) -> None:
    figures = {f"{poses} poses": {name: trial(data, poses, x) for name, x in INPUTS.items()} for poses in (17, 5)}
    publish("colour-stills", figures)


if __name__ == "__main__":
    tyro.cli(main)
