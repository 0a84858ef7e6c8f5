"""What tables on disk have in common."""

from abc import abstractmethod
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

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
        with (
            closing(self._decode(spans)) as blocks,
            ThreadPoolExecutor(1, thread_name_prefix="kmeans_xp_reader") as reader,
        ):
            values = next(blocks)
            for _ in spans[1:]:
                ahead = reader.submit(next, blocks)
                yield values
                values = ahead.result()
        # Callers need not ask past the last block, so the thread has to be gone by then.
        yield values

    def as_given(self) -> object:
        return self

    def __repr__(self) -> str:
        return f"<scan of {self.name}: {self.shape[0]:,} x {self.shape[1]} {self.dtype}>"
