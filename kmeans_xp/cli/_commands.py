"""The four commands. Results go to standard output or files, and all else to standard error."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

import kmeans_xp
from kmeans_xp._extras import require
from kmeans_xp._text import printable
from kmeans_xp._whole_file import whole_file
from kmeans_xp.cli import _summary
from kmeans_xp.cli._features import complete_rows
from kmeans_xp.cli._fitting import fit_model
from kmeans_xp.cli._labelling import Labelling, label_rows, write_labels
from kmeans_xp.cli._output import check_outputs
from kmeans_xp.cli._profile import profile_table
from kmeans_xp.cli._roles import Request, Roles, read_with_roles
from kmeans_xp.cli._saved import Saved
from kmeans_xp.cli._sources import Arrays, ReadOptions
from kmeans_xp.cli._start_up import loading_kernels
from kmeans_xp.cli._table import Table


def describe(arguments: Namespace) -> None:
    with _naming(arguments.table):
        table = _open(arguments)
        table.read(keep=lambda column: True)
    _say(f"{_summary.count(table.n_rows, 'row')}.", *_summary.about_reading(table))
    for column in filter(lambda column: column.is_numeric, table.columns):
        try:
            table.check_numbers(column)
        except ValueError as flaw:
            _say(f"Note: {flaw}")
    encoding = sys.stdout.encoding or "utf-8"
    print(repr(profile_table(table)).encode(encoding, "backslashreplace").decode(encoding))


def fit(arguments: Namespace) -> None:
    outputs = {"-o": _output(arguments), "--save": arguments.save, "--report": arguments.report}
    check_outputs(outputs, [arguments.table])
    # Only --save may replace the model that a refit starts from.
    check_outputs(outputs | {"--save": None}, [arguments.init])
    if arguments.report:
        require("matplotlib", "cli")
    start = Saved.read(arguments.init) if arguments.init else None
    if start:
        start.check_refit(arguments.k)
    request = Request(arguments.id, arguments.truth, arguments.columns, arguments.ignore)
    table, roles = _read(arguments, request, start)
    _fit_table(arguments, table, roles, start)


def predict(arguments: Namespace) -> None:
    check_outputs({"-o": _output(arguments)}, [arguments.table, arguments.model])
    saved = Saved.read(arguments.model)
    model = saved.model.set_params(device=arguments.device)
    table, roles = _read(arguments, Request(arguments.id), saved)
    _say(*_summary.about_columns(table, roles))
    with _collected_warnings() as cautions:
        labelling = label_rows(model, table, roles, distance=arguments.distance)
    _say(*cautions, *_summary.about_missing(labelling))
    _show_clusters(_summary.cluster_rows(model, [c.name for c in roles.features], labelling.sizes))
    _write_labels(_output(arguments), table, roles, labelling)


def demo(arguments: Namespace) -> None:
    """Profile, choose k, fit and label, as `describe` and `fit` would for a file."""
    check_outputs({"-o": _output(arguments), "--report": arguments.report}, [])
    data = kmeans_xp.datasets.stand_in(arguments.rows)
    columns = data.table | {"group": data.groups}
    table = Table("the stand-in table", Arrays(list(columns), [*columns.values()]), ReadOptions())
    roles = read_with_roles(table, Request(truth="group"))
    _say("A generated stand-in table, drawn from seven overlapping groups:", "")
    print(kmeans_xp.describe(data.table), "", sep="\n", file=sys.stderr)
    _fit_table(arguments, table, roles, None, write=arguments.output is not None)
    _say("", "For a table of your own: kmeans-xp fit data.csv -o labels.csv --report report.html")


def _fit_table(
    arguments: Namespace, table: Table, roles: Roles, start: Saved | None, *, write: bool = True
) -> None:
    facts = _summary.about_columns(table, roles)
    _say(*facts)
    names = [column.name for column in roles.features]
    with _collected_warnings() as cautions:
        own_names = None if table.source.header is None else tuple(names)
        X = complete_rows(table, roles, start.model.column_names_ if start else own_names)
        model, sweep = fit_model(X, arguments, start.model if start else None)
        labelling = label_rows(model, table, roles, distance=arguments.distance)
        results = [
            _summary.about_scaling(model),
            _summary.about_fit(model, X.shape[0], table.n_rows),
            *_summary.about_missing(labelling),
            *_summary.about_truth(table, roles, labelling),
        ]
    if sweep is not None:
        print("", sweep, "", sep="\n", file=sys.stderr)
    _say(*cautions, *results)
    profile = _summary.cluster_rows(model, names, labelling.sizes)
    _show_clusters(profile)

    if arguments.save:
        Saved(model, names, table.options.na, roles.id.name if roles.id else None).write(
            arguments.save
        )
        _say(f"Wrote the model to {arguments.save}")
    if arguments.report:
        from kmeans_xp.cli._report import report

        with _collected_warnings(), whole_file(arguments.report) as file:
            facts += cautions + results
            file.write(report(table.name, facts, model, X, sweep, profile, labelling.sizes))
        _say(f"Wrote the report to {arguments.report}")
    if write:
        _write_labels(_output(arguments), table, roles, labelling)


def _open(arguments: Namespace, saved_na: tuple[str, ...] = ()) -> Table:
    na = tuple(dict.fromkeys([*saved_na, *arguments.na]))
    options = ReadOptions(
        na, arguments.encoding, arguments.delimiter, arguments.decimal, arguments.header
    )
    return Table.open(arguments.table, options)


def _read(arguments: Namespace, request: Request, saved: Saved | None) -> tuple[Table, Roles]:
    with _naming(arguments.table), loading_kernels(arguments.table):
        table = _open(arguments, saved.na if saved else ())
        if saved is None:
            return table, read_with_roles(table, request)
        if request.id is None and saved.id is not None and table.find(saved.id):
            request = replace(request, id=saved.id)
        return table, saved.match_columns(table, request)


def _output(arguments: Namespace) -> Path | None:
    return None if arguments.output in (None, Path("-")) else Path(arguments.output)


def _write_labels(path: Path | None, table: Table, roles: Roles, labelling: Labelling) -> None:
    if n_formulas := write_labels(path, table, roles, labelling):
        cells = _summary.count(n_formulas, "cell")
        _say(f"Put an apostrophe before {cells} that a spreadsheet would run as a formula.")
    if path is not None:
        _say(f"Wrote {_summary.count(table.n_rows, 'row')} to {path}")


def _show_clusters(rows: list[list[str]]) -> None:
    print("", _summary.cluster_text(rows), "", sep="\n", file=sys.stderr)


def _say(*lines: str) -> None:
    for line in lines:
        print(printable(line), file=sys.stderr)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Put the file's name before any complaint about its contents."""
    try:
        yield
    except (ValueError, OSError, EOFError, pa.ArrowException) as error:
        raise ValueError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


@contextmanager
def _collected_warnings() -> Iterator[list[str]]:
    """The library's warnings as lines of the summary, which are there once the block ends."""
    lines: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield lines
    lines.extend(dict.fromkeys(f"Warning: {warning.message}" for warning in caught))
