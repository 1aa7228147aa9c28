"""robosuite's Lift with its Panda meshes. It needs the extra `robosuite`. Run it again to resume.

`policies`: `compact` with each geometry, trained from the `fixed` camera and tested on `front`.
`calibration`: `calibrate` against the true poses of `front` cameras, with depth noise, each episode on its own.
"""

from pathlib import Path

import numpy as np
import tyro
from timing import publish, without_details

from anyview import calibrate
from anyview.encoders import MAP_GEOMETRIES, GeometryName
from anyview.episode import keys
from anyview.geometry.poses import pose_error
from anyview.sim.catalogue import make_env
from anyview.sim.record import record
from anyview.sim.rough_model import roughened
from anyview.sim.settings import SimSettings
from anyview.store.dataset import Dataset
from anyview.studies.cells import Cell, run_cells
from anyview.studies.data import Recording
from anyview.training.settings import TrainSettings

OUT = Path("runs/robosuite")


def policies(
    name: str = "Lift",
    geometries: tuple[GeometryName, ...] = MAP_GEOMETRIES,
    demonstrations: int = 100,
    steps: int = 3000,
    out: Path = OUT,
    workers: int | None = None,
) -> None:
    data = Recording(f"robosuite:{name}", SimSettings(episodes=demonstrations), f"datasets/{name}-{demonstrations}")
    runs = [TrainSettings(policy="compact", geometry=x, steps=steps) for x in geometries]
    outcome = run_cells([Cell({}, data, run, [SimSettings(cameras="front")]) for run in runs], out, workers)
    figures = {part: without_details(getattr(outcome, part)) for part in ("results", "training")}
    publish(f"robosuite-{name}", {"demonstrations": demonstrations, **figures})


def calibration(name: str = "Lift", episodes: int = 12, seed: int = 0, out: Path = OUT, workers: int = 1) -> None:
    task, folder = f"robosuite:{name}", out / f"datasets/{name}-front-{seed}"
    settings = SimSettings(cameras="front", episodes=episodes, seed=seed, depth_noise=True)
    record(task, folder, settings, resume=True, workers=workers)
    dataset = Dataset(folder)
    found = calibrate(folder, robot=roughened(make_env(task, (), settings).robot), workers=workers)
    errors = {}
    for camera in (x for x in found["cameras"] if x["trusted"]):
        for episode, first, stop in camera["spans"]:
            rows = dataset.bounds[episode] + np.arange(first, stop)
            true, path = dataset.columns[keys.extrinsics("scene")][rows[0]], dataset.columns[keys.EE_POSE][rows, :3, 3]
            error = np.mean([pose_error(np.array(camera["base_from_camera"]), true, x) for x in path], axis=0)
            errors[episode] = np.maximum(errors.get(episode, 0), error * (1000, 1))
    table = np.array(list(errors.values()))
    figures = {
        "episodes": episodes,
        "trusted": len(table),
        "within_5_mm": int((table[:, 0] <= 5).sum()),
        "median_mm_degrees": np.median(table, axis=0).round(2).tolist(),
        "worst_mm_degrees": table.max(0).round(2).tolist(),
    }
    publish(f"robosuite-{name}-calibration", figures)


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"policies": policies, "calibration": calibration})
