"""Turn a source of any format into a dataset, one episode at a time."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from functools import lru_cache, partial
from pathlib import Path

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
from anyview.workers import in_order, process_pool, quietly, worker_count

log = logging.getLogger(__name__)


class Conversion:
    """A source of any format with the import's settings, which are tried on the first episode before any write."""

    def __init__(self, source: str | Path, settings: ImportSettings) -> None:
        self.path, self.settings = locate(source), settings
        found = format_of(self.path)
        found.warn_of_unused(settings)
        self.format, self.reader = found.name, found.open(self.path, settings)
        self.names = self.reader.episodes()[: settings.episodes]
        self.skipped: dict[str, str] = {}
        self.preparation = Preparation(self._sample(), self.reader, settings)

    def __getstate__(self) -> dict[str, object]:
        """A worker process opens the reader for itself, once."""
        return {name: x for name, x in vars(self).items() if name != "reader"}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self.reader = _reader(self.format, self.path, self.settings)

    def parts(self, name: str) -> Iterator[Episode]:
        """Read an episode's runs of frames, prepared as a dataset would hold them."""
        return self.preparation.each_part(name, self.reader.parts(name))

    def each[R](
        self, job: Callable[[Conversion, str], R], names: list[str], workers: int | None
    ) -> Iterator[tuple[str, R]]:
        """Run a job on these episodes, in order. One on which it fails is noted in `skipped`, and left out."""
        attempt, count = partial(_attempt, job, self), worker_count(workers, len(names))
        with process_pool(count) if count > 1 else nullcontext() as pool:
            results = map(attempt, names) if pool is None else in_order(pool, attempt, names, count + 1)
            for name, result in zip(names, results, strict=True):
                if isinstance(result, str):
                    self._skip(name, result)
                else:
                    yield name, result

    def nothing_read(self) -> AnyviewError:
        return AnyviewError(f"No episode of {self.path} can be imported. {next(iter(self.skipped.values()), '')}")

    @contextmanager
    def writer(self, out: Path, resume: bool = False) -> Iterator[DatasetWriter]:
        """Open the dataset that the episodes go into."""
        if out.resolve().is_relative_to(self.path):
            raise AnyviewError(f"{out} is inside the source, which is never changed. Name a folder outside it.")
        if (fps := self.reader.fps or self.settings.fps) is None:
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
        encoded, begun = self.each(_encode, names, workers), len(self.names) - len(names)
        for name, episode in tqdm(encoded, "Importing", len(self.names), initial=begun, disable=None):
            try:
                writer.add(episode, name)
            except AnyviewError as error:
                self._skip(name, str(error))
        if not len(writer):
            raise self.nothing_read()
        self._pass_on_doubts(writer)
        return [{"episode": name, "reason": reason} for name, reason in self.skipped.items()]

    def _sample(self) -> Episode:
        for name in self.names:
            try:
                require_sound(sample := next(iter(self.reader.parts(name))))
                return sample
            except Exception as error:
                self._skip(name, _reason(error))
        raise self.nothing_read()

    def _skip(self, name: str, reason: str) -> None:
        self.skipped[name] = reason
        log.warning("Episode %s is left out: %s", name, reason)

    def _pass_on_doubts(self, writer: DatasetWriter) -> None:
        """A pose that was not trusted in the source is not trusted here."""
        untrusted = {
            camera: [number for number, origin in enumerate(writer.origins) if origin in names]
            for camera, names in self.reader.untrusted.items()
            if names and not (camera in self.preparation.given and self.preparation.given[camera].poses)
        }
        if untrusted and (record := layout.read_repair(writer.root)).get("cameras") is None:
            repairs.note(writer.root, {"untrusted": untrusted}, complete=record.get("complete", True))


def _encode(conversion: Conversion, name: str) -> EncodedEpisode:
    videos = {key: x for key, x in conversion.reader.videos(name).items() if key in conversion.preparation.unchanged}
    return encode_parts(conversion.parts(name), videos)


def _attempt[R](job: Callable[[Conversion, str], R], conversion: Conversion, name: str) -> R | str:
    """Return the job's result, or the reason why the episode is left out."""
    try:
        return job(conversion, name)
    except Exception as error:
        return _reason(error)


def _reason(error: Exception) -> str:
    """A damaged file can make the library that reads it raise anything. Only what is no fault of the file stops us."""
    if isinstance(error, SettingsError | ImportError | MemoryError):
        raise error
    return str(error) if isinstance(error, AnyviewError) else f"It is damaged ({type(error).__name__}: {error})."


@lru_cache(maxsize=1)
def _reader(format: str, path: Path, settings: ImportSettings) -> Reader:
    with quietly():
        return Format.named(format).open(path, settings)
