"""Train on real video from one camera, feed the policy from another, and measure how far its actions move.

A cell is `anyview train DATASET --cameras TRAINED`, then `anyview eval --dataset DATASET`, with and without
`--rename TRAINED=OTHER`. The cameras are calibrated once, as those commands would, and every cell shares the result.
Whatever `out` holds already is kept.
"""

from concurrent.futures import as_completed
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import numpy as np
import tyro
from PIL import Image
from scipy import stats
from timing import publish

from anyview import Dataset, DatasetWriter, Episode
from anyview.calibration.recovery.dataset import PreparedDataset
from anyview.calibration.recovery.preparation import open_source, prepare
from anyview.calibration.recovery.recover import Needs
from anyview.calibration.recovery.rig import RecoveredRig
from anyview.episode import keys
from anyview.evaluation.recorded import evaluate_recorded, repeat_error
from anyview.files import read_json, replacing, write_json
from anyview.report.overlay import overlay
from anyview.training.settings import TrainSettings
from anyview.training.train import train
from anyview.workers import process_pool

BLIND = "no-pictures"
ARMS = {
    "default": TrainSettings(),
    "rgb": TrainSettings(geometry="rgb"),
    "rgb-aux": TrainSettings(geometry="rgb", aux_loss="on"),
    BLIND: TrainSettings(geometry="rgb"),
}
HELD_OUT = 0.2  # Three episodes of thirteen, which the seed picks.
_PAGE = "anyview.report.overlay.write_overlay_page"  # It would be the same in every cell.
CHUNK = 4  # The frames for which `compact` acts before it looks again.


@dataclass(frozen=True)
class Experiment:
    dataset: Path
    out: Path
    trained: str = "exterior_1"
    other: str = "exterior_2"
    robot: str = "droid"
    steps: int | None = None
    """By default the policy's own."""

    @property
    def rig(self) -> Path:
        return self.out / f"rig-{self.trained}"

    @property
    def black(self) -> Path:
        return self.out / "black"


def recover_rig(job: Experiment) -> None:
    """Calibrate one camera as `train` does, and then the other as `eval` does, with the first one's joint zeros."""
    stored = Dataset(job.dataset)
    first = prepare(stored, Needs(poses=[job.trained], depth=[job.trained], insist=True), job.robot).rig
    second = prepare(stored, Needs(poses=[job.other], insist=True), known=first).rig
    with replacing(job.rig) as draft:
        replace(first, calibration=second.calibration).save(draft)


def write_black_copy(job: Experiment) -> None:
    stored = Dataset(job.dataset)
    with replacing(job.black) as draft, DatasetWriter(draft, stored.fps) as writer:
        for episode in range(len(stored)):
            columns = {key: stored.columns[key][stored.rows(episode)] for key in (keys.STATE, keys.ACTION)}
            columns |= {keys.rgb(x): np.zeros((stored.length(episode), 16, 16, 3), np.uint8) for x in stored.mounts}
            writer.add(Episode.from_columns(columns, stored.mounts))


def draw_overlay(job: Experiment, episode: int = 0) -> None:
    """The README's picture: every other frame of an episode from both cameras."""
    rig = RecoveredRig.load(job.rig)
    source, cameras = open_source(job.dataset, known=rig), (job.trained, job.other)
    first, *rest = (
        Image.fromarray(np.hstack([overlay(source, rig.calibration, x, episode, frame, 400) for x in cameras]))
        for frame in range(0, source.length(episode), 2)
    )
    path = Path(__file__).parents[1] / "docs/overlay.webp"
    first.save(path, save_all=True, append_images=rest, duration=200, loop=0, quality=45)


def cell(job: Experiment, arm: str, seed: int) -> dict:
    run = job.out / "runs" / f"{job.trained}-{arm}-{seed}-{job.steps or 'usual'}"
    if (path := run.with_suffix(".json")).exists():
        return read_json(path)
    data, rig = job.black if arm == BLIND else job.dataset, RecoveredRig.load(job.rig)
    settings = replace(ARMS[arm], cameras=job.trained, steps=job.steps, seed=seed, held_out=HELD_OUT)

    def prepared(stored: Dataset, needs: Needs, *_: object, device: str) -> Dataset:
        return PreparedDataset(open_source(stored.root, known=rig), rig, device) if needs.poses else stored

    with mock.patch("anyview.training.inputs.prepare", prepared), mock.patch(_PAGE):
        trained = train(data, run, settings, resume=True, progress_bar=False, save_every=10**9)
    own, other = (evaluate_recorded(run, data, rename) for rename in ({}, {job.trained: job.other}))
    result = {"arm": arm, "seed": seed, "trained_on": own["trained_on"]}
    result |= {key: trained[key] for key in ("geometry", "aux_loss", "steps", "loss", "device", "seconds")}
    errors = {row["episode"]: row["action_error"] for row in own["by_episode"]}
    result["by_episode"] = [
        {"episode": x["episode"], "own": errors[x["episode"]], "other": x["action_error"], "change": x["action_change"]}
        for x in other["by_episode"]
        if x["episode"] in errors
    ]
    write_json(path, result)
    return result


def interval(values: np.ndarray) -> dict:
    """The mean over seeds, with Student's 95% interval."""
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values) if len(values) > 1 else None
    return {"mean": float(np.mean(values)), "plus_or_minus": half, "by_seed": np.round(values, 5).tolist()}


def summarise(stored: Dataset, cells: list[dict]) -> dict:
    """Means over frames, of the episodes that every arm could be run on."""
    common = set.intersection(*({x["episode"] for x in cell["by_episode"]} for cell in cells))
    splits = {cell["seed"]: cell["trained_on"] for cell in cells}
    assert all(cell["trained_on"] == splits[cell["seed"]] for cell in cells), "the arms learned from other episodes"
    actions = stored.columns[keys.ACTION]

    def mean(cell: dict, value: str, held_out: bool) -> float:
        rows = [x for x in cell["by_episode"] if x["episode"] in common]
        rows = [x for x in rows if (x["episode"] not in cell["trained_on"]) == held_out]
        return np.average([x[value] for x in rows], weights=[stored.length(x["episode"]) for x in rows])

    arms = {}
    for arm in dict.fromkeys(cell["arm"] for cell in cells):
        own = [cell for cell in cells if cell["arm"] == arm]
        arms[arm] = {key: own[0][key] for key in ("geometry", "aux_loss", "steps", "device")}
        arms[arm]["training_seconds"] = round(sum(cell["seconds"] for cell in own))
        for part, held_out in [("held_out", True), ("trained_on", False)]:
            values = {x: np.array([mean(cell, x, held_out) for cell in own]) for x in ("change", "own", "other")}
            arms[arm][part] = {name: interval(x) for name, x in values.items()}
    for arm, part in ((arm, part) for arm in arms.values() for part in ("held_out", "trained_on") if "rgb" in arms):
        arm[part]["change_over_rgb"] = interval(np.divide(*(x[part]["change"]["by_seed"] for x in (arm, arms["rgb"]))))
    repeats = [{"episode": x, "own": repeat_error(actions[stored.rows(x)], CHUNK).mean()} for x in common]
    repeated = [mean({"by_episode": repeats, "trained_on": x}, "own", True) for x in splits.values()]
    held_out = {seed: sorted(common - set(x)) for seed, x in splits.items()}
    return {"episodes": sorted(common), "held_out": held_out, "repeat_error": interval(repeated), "arms": arms}


def main(
    job: tyro.conf.OmitArgPrefixes[Experiment],
    arms: tuple[str, ...] = tuple(ARMS),
    seeds: tuple[int, ...] = (0, 1, 2, 3, 4),
    workers: int = 1,
    tuning: bool = False,
) -> None:
    """`tuning` takes other seeds, and so other held-out episodes, and publishes nothing."""
    if not job.rig.exists():
        recover_rig(job)
    if not job.black.exists():
        write_black_copy(job)
    with process_pool(workers) as pool:
        futures = [pool.submit(cell, job, arm, seed + 1000 * tuning) for seed in seeds for arm in arms]
        for done in (future.result() for future in as_completed(futures)):
            print(done["arm"], done["seed"], f"{done['seconds']:.0f} s", flush=True)
    figures = summarise(Dataset(job.dataset), [future.result() for future in futures])
    figures |= {"trained": job.trained, "other": job.other, "findings": RecoveredRig.load(job.rig).findings}
    if tuning:
        write_json(job.out / "tuning.json", figures)
    else:
        draw_overlay(job)
        publish(f"real-video-{job.trained}", figures)


if __name__ == "__main__":
    tyro.cli(main)
