"""What the reader of a format gives the import."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from anyview.episode.actions import ActionSpec
from anyview.episode.episode import Episode
from anyview.errors import AnyviewError
from anyview.importers.settings import ImportSettings
from anyview.robots.model import Robot
from anyview.store.catalogue import Video

FRAMES_A_PART = 32


class SettingsError(AnyviewError):
    """An option is wrong or missing. It would fail every episode alike, so it stops the import."""


class UnalignedEpisode(Episode):
    """An episode whose depth may be of another size than its colour, for --calibration to align."""

    aligned = False


class Reader:
    """Reads one format's episodes, and never writes to the source. Each worker process makes one, so that is cheap.

    An error while it is made stops the import. An error in `read` costs only that episode.
    """

    fps: float | None = None
    """None where the source does not say, which leaves it to --fps."""
    action_spec: ActionSpec | None = None
    robot: Robot | None = None
    robot_type: str | None = None
    """LeRobot's name for the robot, where the source has one."""
    names: Mapping[str, Sequence[str]] = {}
    """Labels for the entries of vector features."""
    untrusted: Mapping[str, Collection[str]] = {}
    """For a camera, the episodes in which `calibrate` could not vouch for its pose."""
    remarks: Sequence[str] = ()
    """What the user must know to read the geometry rightly."""
    in_true_metres = False
    """Whether the depth is known not to be a sensor's counts that were taken for millimetres."""
    seekable = False
    """Whether it has `pick` and `length`."""
    applies_lenses = False
    """Whether the reader has used the lenses of --calibration itself."""

    def __init__(self, path: Path, settings: ImportSettings) -> None:
        self.path, self.settings = path, settings

    def episodes(self) -> list[str]:
        """A name for each episode, by which the user can find it in the source. The same on every call."""
        raise NotImplementedError

    def read(self, name: str) -> Episode:
        """Read an episode in anyview's conventions.

        The import itself keeps --cameras, shrinks to --size and sets --task.
        """
        raise NotImplementedError

    def parts(self, name: str) -> Iterable[Episode]:
        """The episode as runs of frames. A format whose episodes are too large to hold gives these, not `read`."""
        return [self.read(name)]

    def pick(self, name: str, frames: Sequence[int], pictures: bool = True) -> Episode:
        """Read only these frames, if the format is `seekable`. Without `pictures`, those are black and not decoded."""
        raise NotImplementedError

    def length(self, name: str) -> int:
        """Return an episode's number of frames, if the format is `seekable`."""
        raise NotImplementedError

    def videos(self, name: str) -> Mapping[str, Video]:
        """Return, by key, the pictures that are in videos which LeRobot can read as they are."""
        return {}

    def keeps(self, camera: str) -> bool:
        """A reader need not decode the others."""
        return not self.settings.cameras or camera in self.settings.cameras
