"""One ZED camera's half of an episode: its video, and depth from files or from the stereo pair."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import cv2
import numpy as np

from anyview.cameras.lens import Lens, resize
from anyview.depth.stereo_matching import stereo_depth
from anyview.episode.episode import Mount
from anyview.episode.units import as_metres
from anyview.errors import AnyviewError
from anyview.importers.reader import SettingsError
from anyview.importers.settings import ImportSettings
from anyview.store.streams import STRICT

_SIZE = (180, 320)
# In metres: the baseline and the nearest distance that is matched, of a ZED 2 and of the ZED Mini on the wrist.
_STEREO: dict[Mount, tuple[float, float]] = {"static": (0.12, 0.25), "wrist": (0.063, 0.09)}


class Recording:
    def __init__(
        self, folder: Path, depth_folder: Path, serial: str, mount: Mount, lens: Lens | None, settings: ImportSettings
    ) -> None:
        self._mount, self._unit, self.size = mount, settings.depth_unit, settings.size or _SIZE
        stored = depth_folder / "recordings/Depth" / serial
        self._depth = next((path for path in (stored.with_suffix(".npy"), stored) if path.exists()), None)
        if self._depth is not None and self._unit is None:
            raise SettingsError(f"Say what unit the depth in {self._depth} has: --depth-unit m or mm.")
        if self._depth is None and settings.depth is not None:
            raise AnyviewError(f"--depth has neither {stored}.npy nor a folder {stored} of 0.png, 1.png and so on.")
        self._matches = self._depth is None and settings.stereo and lens is not None
        left, both = (folder / f"recordings/MP4/{serial}{end}.mp4" for end in ("", "-stereo"))
        self._path = both if both.exists() and (self._matches or not left.exists()) else left
        if not self._path.exists():
            raise AnyviewError(f"{left} is missing. anyview reads the MP4 files, not the SVO ones.")
        with self._video() as video:
            stream = video.streams.video[0]
            self.count, height, width = stream.frames, stream.height, stream.width
        self._eyes = 2 if width > 3 * height else 1
        if self._matches and self._eyes == 1:
            raise AnyviewError(f"{both} is missing, so there is no depth. Download it, or pass --no-stereo.")
        self._recorded = height, width // self._eyes
        self.lens = None if lens is None else lens.at_size(self._recorded)

    def frames(self, steps: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """Colour and depth at `size`. Frame n of the video is step n."""
        wanted = set(steps.tolist())
        with self._video() as video:
            for step, frame in enumerate(video.decode(video=0)):
                if step in wanted:
                    eyes = np.hsplit(frame.to_ndarray(format="rgb24"), self._eyes)
                    left = resize(eyes[0], self.size)
                    yield left, self._matched(left, resize(eyes[1], self.size)) if self._matches else self._read(step)
                if step == steps[-1]:
                    return
        raise AnyviewError(f"{self._path} is cut short: it ends before step {steps[-1]}.")

    def _matched(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        assert self.lens is not None
        focal = self.lens.intrinsics[0, 0] * self.size[1] / self._recorded[1]
        return stereo_depth(left, right, focal, *_STEREO[self._mount])

    def _read(self, step: int) -> np.ndarray | None:
        if self._depth is None:
            return None
        if self._depth.is_file():
            depth = np.load(self._depth, "r", allow_pickle=False)[step]
        elif (depth := cv2.imread(str(self._depth / f"{step}.png"), cv2.IMREAD_UNCHANGED)) is None:
            raise AnyviewError(f"{self._depth / f'{step}.png'} is missing or damaged.")
        if depth.ndim != 2 or abs(np.divide(*depth.shape) / np.divide(*self._recorded) - 1) > 0.01:
            raise AnyviewError(f"{self._depth} has frames of shape {depth.shape}, unlike the video's {self._recorded}.")
        return resize(as_metres(depth, str(self._unit)), self.size)

    @contextmanager
    def _video(self) -> Iterator[av.container.InputContainer]:
        try:
            with av.open(str(self._path)) as container:
                decoder = container.streams.video[0].codec_context
                decoder.options, decoder.thread_count = dict(STRICT), 1
                yield container
        except av.FFmpegError as error:
            raise AnyviewError(f"{self._path} is damaged or cut short: {error.strerror}.") from error
