"""Where things are in a LeRobot v3 dataset, and anyview's own notes beside them."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from anyview.episode.actions import ActionSpec
from anyview.episode.episode import Mount
from anyview.errors import AnyviewError
from anyview.files import read_json, require_version
from anyview.robots.model import Robot

LEROBOT_VERSION = "v3.0"
INFO = "meta/info.json"
STATS = "meta/stats.json"
TASKS = "meta/tasks.parquet"
EPISODES = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
DATA = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
FILES_A_CHUNK = 1000
BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index")
ORIGIN = "anyview_origin"
"""The column of the episodes' metadata that has an imported episode's name in its source."""
NOTES = "meta/anyview.json"
NOTES_VERSION = 1
REPAIR = "meta/calibration.json"
REPAIR_VERSION = 1


def place_of(file: int) -> dict[str, int]:
    return {"chunk_index": file // FILES_A_CHUNK, "file_index": file % FILES_A_CHUNK}


def read_repair(root: Path) -> dict[str, Any]:
    """What `calibrate` noted when it wrote the dataset's poses. Empty if it never did."""
    if not (root / REPAIR).exists():
        return {}
    record = read_json(root / REPAIR)
    require_version(root / REPAIR, record.get("format_version"), REPAIR_VERSION)
    return record


@dataclass
class Notes:
    """What LeRobot's metadata have no place for. A dataset may lack any of it."""

    action_spec: ActionSpec | None = None
    robot: Robot | None = None
    source: dict[str, Any] = field(default_factory=dict)
    """The settings of whatever made the dataset."""
    mounts: dict[str, Mount] = field(default_factory=dict)
    labs: list[tuple[int, str | None]] = field(default_factory=list)
    """Each run of episodes from one lab: its first episode, and the lab's name."""

    @property
    def in_true_metres(self) -> bool:
        """Whether anyview recorded the depth, or imported it with its sensor's unit."""
        return bool(self.mounts) and ("imported" not in self.source or bool(self.source.get("depth_converted")))

    def lab_of(self, episode: int) -> str | None:
        return next((lab for first, lab in reversed(self.labs) if first <= episode), None)

    def as_dict(self) -> dict[str, Any]:
        return {"format_version": NOTES_VERSION, **asdict(self)}

    @classmethod
    def read(cls, root: Path) -> Notes:
        if not (root / NOTES).exists():
            return cls()
        fields = read_json(root / NOTES)
        require_version(root / NOTES, fields.get("format_version"), NOTES_VERSION)
        try:
            return cls(
                ActionSpec(**fields["action_spec"]) if fields.get("action_spec") else None,
                Robot.from_dict(fields["robot"]) if fields.get("robot") else None,
                fields.get("source", {}),
                fields.get("mounts", {}),
                [(first, lab) for first, lab in fields.get("labs", [])],
            )
        except (TypeError, ValueError) as error:
            raise AnyviewError(f"Cannot read {root / NOTES}: {error}") from error
