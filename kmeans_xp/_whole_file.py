"""Files that are written whole or not at all."""

import os
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

# Unlike Ctrl-C, these end Python without running any `finally`.
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def whole_file(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a draft beside `path`, which replaces `path` only if the block succeeds."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot write to {path}: it is a folder or a device, not a file.")
    draft = target.with_name(f".{os.urandom(6).hex()}.part")
    try:
        with _removing(draft):
            with draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, draft, str(draft)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


@contextmanager
def _removing(draft: Path) -> Iterator[None]:
    """Remove `draft` when the block ends, or when a signal is about to end the process."""

    def stop(number: int, frame: object) -> None:
        with suppress(OSError):
            draft.unlink()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    is_main = threading.current_thread() is threading.main_thread()
    unhandled = [s for s in _STOP_SIGNALS if is_main and signal.getsignal(s) == signal.SIG_DFL]
    for number in unhandled:
        signal.signal(number, stop)
    try:
        yield
    finally:
        with suppress(OSError):
            draft.unlink()
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)
