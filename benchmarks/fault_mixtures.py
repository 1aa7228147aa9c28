"""Two faults at once, planted in simulated recordings: is the right cause named, and is any pose made worse?

    python benchmarks/fault_mixtures.py OUT

Mixtures 200 to 399 are the test: the even ones have depth, and the odd ones colour alone. Settings were chosen on
mixtures 0 to 31 and from 1000 up, which have other rigs, and which `--first` takes without publishing. The run goes on
where it stopped, and `--count` publishes the first so many. The model's shapes are off by up to 3 mm.
"""

import json
import shutil
import time
from collections import Counter
from functools import lru_cache
from pathlib import Path

import numpy as np
import planted_faults as faults
import tyro
from planted_faults import ALL, CAMERA, OTHER, Planted
from timing import publish

from anyview import AnyviewError, Dataset, calibrate
from anyview.episode import keys
from anyview.evaluation.intervals import wilson_interval
from anyview.files import write_json
from anyview.robots.panda import ARM_JOINTS, PANDA
from anyview.sim.record import record
from anyview.sim.rough_model import roughened
from anyview.sim.settings import SimSettings

TASKS = ("lift", "can", "push")
FIRST, MIXTURES, MIXTURES_A_RIG = 200, 200, 20
FAMILIES = ("zeros", "zeros", "pose", "pose", "focal length", "late", "frozen", "swapped", "depth scale")
"""Two of different names are drawn. The last needs depth."""
NO_CAUSE = ("unexplained", "unverified")
MOST_WORSE = 5.0  # Millimetres.


@lru_cache(maxsize=2)
def recording(out: Path, rig: int, depth: bool) -> list[faults.Columns]:
    """Four episodes from two fixed cameras, with exact poses and intrinsics."""
    root = out / f"rig-{rig}-{'depth' if depth else 'colour'}"
    kind = {"depth_noise": True} if depth else {"no_depth": True}
    settings = SimSettings(cameras="wide,wide", episodes=len(ALL), seed=rig, lab=rig, labs=1, **kind)
    record(TASKS[rig % 3], root, settings, size=(96, 96) if depth else (240, 320), resume=root.exists(), workers=1)
    return faults.read_episodes(root)


def draw(family: str, rng: np.random.Generator, lengths: list[int]) -> Planted:
    later, sign = ALL[rng.integers(1, len(ALL)) :], rng.choice([-1, 1])
    some = later if rng.random() < 0.6 else ALL
    match family, rng.random():
        case "zeros", chance if chance < 0.75:
            joint = int(rng.integers(ARM_JOINTS))
            return faults.zeros({joint: sign * rng.uniform(*((10, 45) if joint == 6 else (3, 10)))}, some)
        case "zeros", _:
            return faults.zeros(dict(enumerate(rng.uniform(-5, 5, ARM_JOINTS))), some)
        case "pose", chance if chance < 0.6:
            turn, shift = (x / np.linalg.norm(x) for x in rng.normal(size=(2, 3)))
            return faults.pose_off(turn * np.radians(rng.uniform(2, 10)), shift * rng.uniform(0.01, 0.05), some)
        case "pose", chance:
            return faults.inverted() if chance < 0.8 else faults.no_pose()
        case "focal length", _:
            return faults.focal(1 + sign * rng.uniform(0.03, 0.06))
        case "depth scale", _:
            return faults.depth_scale(1 + sign * rng.uniform(0.02, 0.05))
        case "late", _:
            return faults.late(int(rng.integers(1, 4)))
        case "frozen", _:
            episode = int(rng.choice(ALL))
            return faults.frozen(episode, int(rng.integers(2, lengths[episode] // 2)), int(rng.integers(12, 25)))
    return faults.swapped(later)


def mixture(number: int, lengths: list[int]) -> list[Planted]:
    """A swap comes last, since a camera's own faults go along with its pictures."""
    rng, names = np.random.default_rng(number), FAMILIES if number % 2 == 0 else FAMILIES[:-1]
    first = rng.choice(names)
    chosen = sorted((first, rng.choice([x for x in names if x != first])), key=lambda x: x == "swapped")
    return [draw(str(x), rng, lengths) for x in chosen]


def is_right(finding: dict, fault: Planted) -> bool:
    """It must have the fault's kind and camera, no other episode, and for zeros no joint that is right."""
    if finding["kind"] not in fault.kinds or not set(finding["episodes"]) <= set(fault.episodes):
        return False
    if fault.joints:
        terms = finding["joint_offsets"].values()
        named = {i: x["value"] for i, x in enumerate(terms) if x["std"] and abs(x["value"]) > 3 * x["std"]}
        return all(value * fault.joints.get(joint, 0) < 0 for joint, value in named.items())
    return fault.name == "swapped" or finding["camera"] == CAMERA


def errors(root: Path, truth: list[faults.Columns]) -> dict[tuple[str, int], float]:
    """For each camera and episode, the mean millimetres by which its stored pose misplaces the true fingertips.

    The truth is the pose of the camera that took the pictures under that name. NaN where there is no pose.
    """
    dataset, found = Dataset(root), {}
    for name, (episode, true) in ((x, y) for x in dataset.mounts for y in enumerate(truth)):
        first = dataset.images(keys.rgb(name), episode, [0])[0]
        owner = next(x for x in (CAMERA, OTHER) if np.array_equal(first, true[keys.rgb(x)][0]))
        hands, poses = true[keys.EE_POSE][:, :, 3:], dataset.columns.get(keys.extrinsics(name))
        placed = np.nan if poses is None else poses[dataset.rows(episode)] @ np.linalg.inv(true[keys.extrinsics(owner)])
        misses = np.nan if poses is None else np.linalg.norm(placed @ hands - hands, axis=1).mean()
        found[owner, episode] = 1000 * float(misses)
    return found


def trial(out: Path, number: int) -> dict:
    rig, depth = number // MIXTURES_A_RIG, number % 2 == 0
    truth, root = recording(out, rig, depth), out / "mixture"
    planted = mixture(number, [len(x[keys.ACTION]) for x in truth])
    shutil.rmtree(root, ignore_errors=True)
    before = errors(faults.plant(truth, root, *planted, robot=roughened(PANDA, rig)), truth)
    start = time.process_time()
    try:
        result = calibrate(root, apply=True, workers=1)
    except AnyviewError:  # Nothing is trusted, so nothing is written.
        result = calibrate(root, workers=1)
    seconds, after = time.process_time() - start, errors(root, truth)
    causes = [x for x in result["findings"] if x["kind"] not in NO_CAUSE]
    return {
        "depth": depth,
        "faults": [x.name for x in planted],
        "named": [x["kind"] for x in causes],
        "wrong": [x["message"] for x in causes if not any(is_right(x, y) for y in planted)],
        "unnamed": [y.name for y in planted if not _is_named(y, causes, result, depth)],
        "unexplained": len(result["findings"]) - len(causes),
        "worse_mm": round(max([0, *(x for x in (after[k] - before[k] for k in before) if np.isfinite(x))]), 1),
        "errors_mm": [round(x, 1) if np.isfinite(x) else None for x in after.values()],
        "untrusted": sum(map(len, result["untrusted"].values())),
        "cpu_seconds": round(seconds, 1),
    }


def _is_named(fault: Planted, causes: list[dict], result: dict, depth: bool) -> bool:
    """Without depth, late pictures and a pose that is not stored are no faults: they are found, and reported so."""
    if not depth and fault.name == "late":
        return ((result["latency"].get(CAMERA) or {}).get("value") or 0) > 0.5
    if not depth and fault.name == "no pose":
        return True
    return any(is_right(x, fault) for x in causes)


def summarise(rows: list[dict]) -> dict:
    named, wrong = (sum(len(x[key]) for x in rows) for key in ("named", "wrong"))
    written = [x for row in rows for x in row["errors_mm"] if x is not None]
    return {
        "mixtures": len(rows),
        "made_worse": sum(x["worse_mm"] > MOST_WORSE for x in rows),
        "most_worse_mm": max(x["worse_mm"] for x in rows),
        "causes_named": named,
        "causes_wrong": wrong,
        "wrong_interval": wilson_interval(wrong, named),
        "faults_unnamed": dict(Counter(x for row in rows for x in row["unnamed"])),
        "unexplained": sum(x["unexplained"] for x in rows),
        "views": sum(len(x["errors_mm"]) for x in rows),
        "views_untrusted": sum(x["untrusted"] for x in rows),
        "error_after_mm_median_95_worst": np.percentile(written, [50, 95, 100]).round(1).tolist(),
        "cpu_seconds_median": float(np.median([x["cpu_seconds"] for x in rows])),
    }


def main(out: tyro.conf.Positional[Path], first: int = FIRST, count: int = MIXTURES, tag: str = "result") -> None:
    """Run each mixture that `out` has no result for under this `tag`."""
    rows = []
    for number in range(first, first + count):
        if not (path := out / f"{tag}-{number}.json").exists():
            write_json(path, trial(out, number))
        rows.append(json.loads(path.read_text()))
        print(number, json.dumps(list(rows[-1].values()), ensure_ascii=False), flush=True)
    figures = {"all": summarise(rows)}
    figures |= {name: summarise([x for x in rows if x["depth"] == (name == "depth")]) for name in ("depth", "colour")}
    if first == FIRST:
        publish("fault-mixtures", figures | {"each": rows})
    else:
        print(json.dumps(figures))


if __name__ == "__main__":
    tyro.cli(main)
