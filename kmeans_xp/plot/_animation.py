"""An animation that plays in a notebook and saves with no other program's help."""

from pathlib import Path
from typing import Any

from matplotlib.animation import FuncAnimation


class Animation(FuncAnimation):
    def _repr_html_(self) -> str:
        return self.to_jshtml()

    def save(self, filename: str | Path, writer: Any = None, *args: Any, **options: Any) -> None:
        """Write a ``.gif``, a self-contained ``.html`` page, or any format of matplotlib's."""
        suffix = Path(filename).suffix.lower()
        if writer is None and suffix in (".html", ".htm"):
            Path(filename).write_text(self.to_jshtml(options.get("fps")), encoding="utf-8")
        else:
            writer = "pillow" if writer is None and suffix == ".gif" else writer
            super().save(filename, writer, *args, **options)

    def _post_draw(self, *frame: Any) -> None:
        """A writer draws each frame itself, so matplotlib would draw it twice."""
        if not self._fig.canvas.is_saving():  # type: ignore[attr-defined]
            super()._post_draw(*frame)  # type: ignore[misc]
