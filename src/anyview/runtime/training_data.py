"""Find the dataset that a checkpoint was trained on, and recover its cameras once."""

import hashlib
import logging
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from anyview.calibration.recovery.dataset import PreparedDataset
from anyview.calibration.recovery.preparation import open_source, to_estimate
from anyview.calibration.recovery.recover import Needs, recover
from anyview.calibration.recovery.rig import RecoveredRig
from anyview.errors import AnyviewError
from anyview.files import read_json, replacing, write_json
from anyview.policies.weights import find_file
from anyview.store.cache import cache_home
from anyview.store.contents import pictures_digest
from anyview.store.dataset import Dataset
from anyview.store.layout import INFO

log = logging.getLogger(__name__)

_OURS, _LEROBOTS = "training_data.json", "train_config.json"


def note_dataset(checkpoint: Path, root: Path) -> None:
    """Write into a checkpoint where its dataset is, as `lerobot-train` does."""
    write_json(checkpoint / _OURS, {"format_version": 1, "dataset": {"root": str(root.resolve())}})


def dataset_of(checkpoint: str | Path) -> Path:
    """Return the folder of the dataset that a checkpoint names."""
    from lerobot.utils.constants import HF_LEROBOT_HOME

    named: dict[str, str | None] = {}
    for name in (_LEROBOTS, _OURS):
        with suppress(AnyviewError):
            named = read_json(find_file(checkpoint, name)).get("dataset") or {}
    root, repository = named.get("root"), named.get("repo_id")
    places = [*([Path(root)] if root else []), *([HF_LEROBOT_HOME / repository] if repository else [])]
    if repository:  # LeRobot keeps what it downloads as the hub's cache does.
        snapshots = HF_LEROBOT_HOME / "hub" / f"datasets--{repository.replace('/', '--')}" / "snapshots"
        places += sorted(snapshots.glob("*"), key=lambda x: -x.stat().st_mtime)
    if found := next((x for x in places if (x / INFO).is_file()), None):
        return found
    if not places:
        raise AnyviewError(f"{checkpoint} does not say what it was trained on. Name that dataset with --dataset.")
    fetch = f" `hf download {repository} --repo-type dataset --local-dir DIR` fetches it." if repository else ""
    raise AnyviewError(
        f"{checkpoint} was trained on a dataset that is not in {' or '.join(map(str, places))}. "
        f"Name its folder with --dataset.{fetch}"
    )


def recovered(
    dataset: Dataset,
    cameras: Sequence[str],
    robot: Path | None,
    known: RecoveredRig | None = None,
    depth: str | None = None,
) -> PreparedDataset:
    """Return the dataset with these cameras calibrated and its table surveyed. The result is kept in the cache.

    With a source of `depth`, cameras that measure their own are treated as webcams too.
    """
    pictures = pictures_digest(dataset, [key for key in dataset.streams if not key.endswith("_depth")])
    named = robot.read_bytes() if robot is not None and robot.is_file() else str(robot)
    estimated = to_estimate(dataset, cameras, depth)
    recipe = [
        dataset.digest(),
        pictures,
        list(cameras),
        named,
        estimated,
        known and known.digest(),
        version("lerobot_policy_anyview"),
    ]
    folder = cache_home().parent / "rigs" / hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]
    with suppress(AnyviewError, OSError):
        rig = RecoveredRig.load(folder)
        return PreparedDataset(open_source(dataset, known=rig), rig)
    source = open_source(dataset, robot, known)
    needs = Needs(poses=cameras, depth=estimated, source="plane", insist=True)
    rig = recover(source, needs, known, workers=None if known is None else 1)
    for sentence in rig.findings:
        log.info("%s", sentence)
    with suppress(OSError), replacing(folder) as draft:
        rig.save(draft)
    return PreparedDataset(source, rig)
