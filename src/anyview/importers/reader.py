"""What the reader of a format gives the import."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from anyview.episode.actions import ActionSpec
from anyview.episode.episode import Episode
from anyview.episode.robot import Robot
from anyview.importers.settings import ImportSettings


class Reader:
    """Each worker process makes one for itself, so making one is cheap. It never writes to the source.

    An error while it is made stops the import. An error in `read` costs only that episode.
    """

    fps: float | None = None
    """None where the source does not say, which leaves it to --fps."""
    action_spec: ActionSpec | None = None
    robot: Robot | None = None
    names: Mapping[str, Sequence[str]] = {}
    """Labels for the entries of vector features."""

    def __init__(self, path: Path, settings: ImportSettings) -> None:
        self.path, self.settings = path, settings

    def episodes(self) -> list[str]:
        """A name for each episode, by which the user can find it in the source. The same on every call."""
        raise NotImplementedError

    def read(self, name: str) -> Episode:
        """In anyview's conventions. The import itself keeps --cameras, shrinks to --size and sets --task."""
        raise NotImplementedError

    def parts(self, name: str) -> Iterable[Episode]:
        """The episode as runs of frames. A format whose episodes are too large to hold gives these, not `read`."""
        return [self.read(name)]

    def keeps(self, camera: str) -> bool:
        """A reader need not decode the others."""
        return not self.settings.cameras or camera in self.settings.cameras
