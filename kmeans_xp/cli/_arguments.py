"""The command's options."""

import argparse
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from kmeans_xp import __version__

# As `choose_k` would, but before the table is read.
_MOST_KS = 1000
_METRICS = ["euclidean", "manhattan", "cosine", "l2", "l1"]
_MARKS = {"comma": ",", "point": ".", "semicolon": ";", "space": " ", "tab": "\t", "\\t": "\t"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"kmeans-xp: error: {message} (see {self.prog} --help)\n")


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(prog="kmeans-xp", description="Cluster the rows of a table with k-means.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary.capitalize() + ".")

    demo = command("demo", "profile and cluster a generated table")
    demo.add_argument("--rows", type=_at_least(100), default=98_000, help="default: 98000")
    demo.add_argument("-o", "--output", type=Path, metavar="FILE", help="write the labels")
    _add_report(demo)
    _add_device(demo)
    demo.set_defaults(k=None, metric=None, scale=None, seed=0, distance=False, save=None)
    demo.set_defaults(size_min=None, size_max=None)

    _add_table(command("describe", "profile each column of a table"))

    fit = command("fit", "find clusters and label every row")
    _add_table(fit)
    _add_fit(fit)
    _add_report(_add_output(fit)).add_argument(
        "--save", type=Path, metavar="MODEL", help="write the model, as .npz"
    )

    predict = command("predict", "label rows with a saved model")
    predict.add_argument("model", type=Path, help="a file from fit --save or model.save")
    _add_table(predict)
    _add_output(predict)
    _add_device(predict)

    command("warm-up", "compile the kernels now, as when building an image").add_argument(
        "--metric", action="append", choices=_METRICS, help="only for this one; repeatable"
    )
    return parser.parse_args(argv)


def _add_table(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", type=Path, help="a CSV, Parquet or .npy file, or Parquet folder")
    add = parser.add_argument_group("reading (the layout is normally worked out)").add_argument
    add("--na", action="append", default=[], metavar="VALUE", help="means missing; repeatable")
    add("--header", type=_header, metavar="LINE", help="the line of column names, or none")
    add("--delimiter", type=_delimiter, metavar="MARK", help="a character, tab or space")
    add("--decimal", type=_decimal, metavar="MARK", help="point or comma")
    add("--encoding", type=_encoding, metavar="NAME", help="such as utf-8 or cp1251")


def _add_fit(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("columns (NAMES has commas between names)").add_argument
    add("--columns", action="append", default=[], metavar="NAMES", help="use only these")
    add("--ignore", action="append", default=[], metavar="NAMES", help="leave these out")
    add("--truth", metavar="COLUMN", help="known classes: left out, and compared with the clusters")
    add("--weights", metavar="COLUMN", help="how many rows each row counts as")

    group = parser.add_argument_group("clustering")
    add = group.add_argument
    add("-k", type=_k, help="how many clusters, or a range such as 2:10 (default: chosen)")
    add("--metric", choices=_METRICS, help="default: euclidean")
    scales = ["auto", "standard", "log", "none"]
    add("--scale", choices=scales, help="default: auto, which standardises mixed units")
    add("--size-min", type=_at_least(1), metavar="N", help="the fewest rows in a cluster")
    add("--size-max", type=_at_least(1), metavar="N", help="the most rows in a cluster")
    add("--init", type=Path, metavar="MODEL", help="refit this model, keeping its cluster numbers")
    add("--seed", type=_at_least(0), default=0, help="default: 0")
    _add_device(group)


def _add_output(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("output")
    add = group.add_argument
    add("-o", "--output", type=Path, metavar="FILE", help=".csv or .parquet (default: stdout)")
    add(
        "--id", metavar="COLUMN", help="the identifier (default: an evident one, or the row number)"
    )
    add("--distance", action="store_true", help="add each row's distance to its centre")
    kept = "add these input columns, or all of them"
    add("--keep", action="append", nargs="?", const="*", default=[], metavar="NAMES", help=kept)
    return group


def _add_report(group: Any) -> Any:
    group.add_argument("--report", type=Path, metavar="FILE", help="write an HTML report")
    return group


def _add_device(group: Any) -> None:
    group.add_argument("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")


def _at_least(least: int) -> Any:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of {least} or more")
        return int(text)

    return whole_number


def _k(text: str) -> range:
    match = re.fullmatch(r"(\d{1,9})(?:(?::|-|\.\.)(\d{1,9}))?", text.strip())
    ks = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
    if not ks or ks[0] < 1:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a count such as 7 or a range such as 2:10"
        )
    if len(ks) > _MOST_KS:
        message = f"{text!r} has {len(ks):,} values, and the limit is {_MOST_KS:,}"
        raise argparse.ArgumentTypeError(message)
    return ks


def _header(text: str) -> int:
    return 0 if text.lower() == "none" else int(_at_least(1)(text))


def _delimiter(text: str) -> str:
    mark = _MARKS.get(text, text)
    if len(mark) != 1 or not mark.isascii() or mark in '"\r\n':
        raise argparse.ArgumentTypeError(f"{text!r} is not one ASCII character, tab or space")
    return mark


def _decimal(text: str) -> str:
    if (mark := _MARKS.get(text, text)) not in (".", ","):
        raise argparse.ArgumentTypeError(f"{text!r} is neither point nor comma")
    return mark


def _encoding(text: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), text)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a known text encoding") from None
    return text
