"""Turn a source of any format into a dataset, one episode at a time."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import lru_cache, partial
from pathlib import Path

import cv2
from tqdm import tqdm

from anyview.episode.episode import Episode
from anyview.errors import AnyviewError
from anyview.importers.formats import Format, format_of, locate
from anyview.importers.preparation import Preparation, require_sound
from anyview.importers.reader import Reader, SettingsError
from anyview.importers.settings import ImportSettings
from anyview.store import layout, repairs
from anyview.store.encoding import EncodedEpisode, encode_parts
from anyview.store.writer import DatasetWriter
from anyview.workers import in_order, process_pool, worker_count

log = logging.getLogger(__name__)


class Conversion:
    """Making one tries the settings on the first episode that can be read, so bad ones are refused before any write."""

    def __init__(self, source: str | Path, settings: ImportSettings) -> None:
        self.path, self.settings = locate(source), settings
        self.format = format_of(self.path)
        self.format.warn_of_unused(settings)
        self.reader = self.format.open(self.path, settings)
        self.names = self.reader.episodes()[: settings.episodes]
        self.skipped: dict[str, str] = {}
        self.preparation = Preparation(self._sample(), self.reader, settings)

    @contextmanager
    def writer(self, out: Path, resume: bool = False, fps: float | None = None) -> Iterator[DatasetWriter]:
        """`fps` counts where neither the source nor the settings give one."""
        if out.resolve().is_relative_to(self.path):
            raise AnyviewError(f"{out} is inside the source, which is never changed. Name a folder outside it.")
        if (fps := self.reader.fps or self.settings.fps or fps) is None:
            raise AnyviewError(f"{self.path} does not say how many frames it has a second. Pass --fps.")
        if self.settings.fps not in (None, fps):
            raise AnyviewError(f"{self.path} has {fps:g} frames a second, which --fps cannot change. Leave it out.")
        record = {"imported": self.path, **asdict(replace(self.settings, episodes=None))}
        record |= {"depth_converted": True} if self.preparation.knows_depth_unit else {}
        record = json.loads(json.dumps(record, default=str))
        rate, ready = int(fps) if fps == int(fps) else fps, self.preparation
        spec, robot_type = self.reader.action_spec, self.reader.robot_type
        with DatasetWriter(out, rate, spec, ready.robot, ready.names, record, resume, robot_type) as writer:
            yield writer

    def fill(self, writer: DatasetWriter, workers: int | None) -> list[dict[str, str]]:
        """Add the episodes that `writer` lacks. Returns those that could not be, each with the reason."""
        done = {*writer.origins, *self.skipped}
        names = [name for name in self.names if name not in done]
        if names and layout.read_repair(writer.root).get("cameras") is not None:
            log.warning("%s has been calibrated. The episodes that are added now have not.", writer.root)
        progress = tqdm(names, "Importing", len(self.names), initial=len(self.names) - len(names), disable=None)
        for episode, name in zip(self._encoded(names, workers), progress, strict=True):
            if isinstance(episode, str):
                self._skip(name, episode)
                continue
            try:
                writer.add(episode, name)
            except AnyviewError as error:
                self._skip(name, str(error))
        if not len(writer):
            raise self._nothing()
        self._pass_on_doubts(writer)
        return [{"episode": name, "reason": reason} for name, reason in self.skipped.items()]

    def _sample(self) -> Episode:
        for name in self.names:
            try:
                require_sound(sample := next(iter(self.reader.parts(name))))
                return sample
            except Exception as error:
                self._skip(name, _reason(error))
        raise self._nothing()

    def _encoded(self, names: list[str], workers: int | None) -> Iterator[EncodedEpisode | str]:
        if (count := worker_count(workers, len(names))) == 1:
            yield from map(partial(_encode, self.reader, self.preparation), names)
            return
        job = partial(_encode_in_worker, self.format.name, self.path, self.preparation)
        with process_pool(count) as pool:
            yield from in_order(pool, job, names, count + 1)

    def _skip(self, name: str, reason: str) -> None:
        self.skipped[name] = reason
        log.warning("Episode %s is left out: %s", name, reason)

    def _nothing(self) -> AnyviewError:
        return AnyviewError(f"No episode of {self.path} can be imported. {next(iter(self.skipped.values()), '')}")

    def _pass_on_doubts(self, writer: DatasetWriter) -> None:
        """A pose that was not trusted in the source is not trusted here."""
        untrusted = {
            camera: [number for number, origin in enumerate(writer.origins) if origin in names]
            for camera, names in self.reader.untrusted.items()
            if names and not (camera in self.preparation.given and self.preparation.given[camera].poses)
        }
        if untrusted and (record := layout.read_repair(writer.root)).get("cameras") is None:
            repairs.note(writer.root, {"untrusted": untrusted}, complete=record.get("complete", True))


def _encode(reader: Reader, prepare: Preparation, name: str) -> EncodedEpisode | str:
    """The episode, or the reason why it is left out."""
    try:
        videos = {key: video for key, video in reader.videos(name).items() if key in prepare.unchanged}
        return encode_parts(prepare.each_part(name, reader.parts(name)), videos)
    except Exception as error:
        return _reason(error)


def _reason(error: Exception) -> str:
    """A damaged file can make the library that reads it raise anything. Only what is no fault of the file stops us."""
    if isinstance(error, SettingsError | ImportError | MemoryError):
        raise error
    return str(error) if isinstance(error, AnyviewError) else f"It is damaged ({type(error).__name__}: {error})."


def _encode_in_worker(format: str, path: Path, prepare: Preparation, name: str) -> EncodedEpisode | str:
    return _encode(_reader(format, path, prepare.settings), prepare, name)


@lru_cache(maxsize=1)
def _reader(format: str, path: Path, settings: ImportSettings) -> Reader:
    logging.getLogger("anyview").setLevel(logging.ERROR)  # The first process has said it all.
    cv2.setNumThreads(1)
    return Format.named(format).open(path, settings)
