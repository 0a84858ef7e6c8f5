"""What tables on disk have in common."""

from abc import abstractmethod
from collections.abc import Generator, Iterator, Sequence
from functools import partial
from pathlib import Path

from kmeans_xp._io.ahead import read_ahead
from kmeans_xp._io.table import Table
from kmeans_xp._runtime.arrays import HostArray


class File:
    """A path, and enough about its file to notice that it was replaced between two passes."""

    def __init__(self, path: Path) -> None:
        self.name, self.path = str(path), path.absolute()
        self._stamp = self._current_stamp()

    def _current_stamp(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    def check_unchanged(self) -> None:
        if self._current_stamp() != self._stamp:
            raise ValueError(f"{self.name} has changed since it was scanned. Scan it again.")


class StoredTable(Table):
    """Rows in files. The next block is decoded while the caller works on this one."""

    _files: list[File]

    @property
    def files(self) -> list[Path]:
        """In the order of their rows."""
        return [file.path for file in self._files]

    @abstractmethod
    def _decode(self, spans: Sequence[tuple[int, int]]) -> Generator[HostArray, None, None]:
        """A new array in `dtype` for each of these ascending spans of rows."""

    def read(self, start: int, stop: int) -> HostArray:
        (values,) = self._decode([(start, stop)])
        return values

    def read_spans(self, spans: Sequence[tuple[int, int]]) -> Iterator[HostArray]:
        if len(spans) == 1:
            return iter([self.read(*spans[0])])
        blocks = self._decode(spans)
        return read_ahead(partial(next, blocks) for _ in spans)

    def as_given(self) -> object:
        return self
