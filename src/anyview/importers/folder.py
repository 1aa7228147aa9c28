"""A folder of files that each hold episodes, such as a suite of HDF5 files or many `.npz` recordings."""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from anyview.episode.episode import Episode
from anyview.errors import AnyviewError
from anyview.importers.formats import files_in, format_of
from anyview.importers.reader import Reader
from anyview.importers.settings import ImportSettings


class FolderReader(Reader):
    """An episode is named FILE#EPISODE. The first file that opens says what the others must agree with."""

    def __init__(self, path: Path, settings: ImportSettings) -> None:
        super().__init__(path, settings)
        self._files = [file.relative_to(path).as_posix() for file in sorted(files_in(path))]
        self._open = lru_cache(maxsize=1)(lambda file: format_of(path / file).open(path / file, settings))
        first = self._open(next((file for file in self._files if self._listed(file)), self._files[0]))
        self.fps, self.action_spec, self.robot, self.names = first.fps, first.action_spec, first.robot, first.names

    def episodes(self) -> list[str]:
        """A file that does not open counts as one episode, which says why when it is read."""
        return [f"{file}#{name}" for file in self._files for name in self._listed(file) or [""]]

    def parts(self, name: str) -> Iterable[Episode]:
        file, _, own = name.rpartition("#")
        reader = self._open(file)
        if (reader.fps, reader.action_spec) != (self.fps, self.action_spec):
            raise AnyviewError("Its file has another frame rate or other actions than the first. Import it apart.")
        return reader.parts(own)

    def _listed(self, file: str) -> list[str]:
        with suppress(ValueError, OSError, LookupError, RuntimeError):
            return self._open(file).episodes()
        return []
