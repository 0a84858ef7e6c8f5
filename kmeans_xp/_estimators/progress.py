"""The progress bar behind `verbose`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from kmeans_xp._arguments import check_integer


def check_verbose(verbose: object) -> None:
    if not isinstance(verbose, bool | np.bool_):
        check_integer("verbose", verbose, least=0)


@contextmanager
def progress_bar(
    verbose: int, description: str, total: int | None = None, unit: str = "it"
) -> Iterator[Callable[[str], None] | None]:
    """Yield a function that counts one step and shows a note, or None if not `verbose`."""
    if not verbose:
        yield None
        return
    from tqdm.auto import tqdm

    with tqdm(desc=description, total=total, unit=unit) as bar:

        def step(note: str) -> None:
            bar.set_postfix_str(note, refresh=False)
            bar.update()

        yield step
