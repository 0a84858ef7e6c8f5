"""The commands. Results go to standard output or files, and all else to standard error."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import kmeans_xp
from kmeans_xp._io.sheet.checks import check_encoding, check_numbers
from kmeans_xp._io.sheet.features import Features, read_weights
from kmeans_xp._io.sheet.gaps import count_gaps
from kmeans_xp._io.sheet.opening import ArrayColumns, naming, open_sheet
from kmeans_xp._io.sheet.roles import Request, Roles, read_sheet, read_with_roles
from kmeans_xp._io.sheet.sheet import Sheet
from kmeans_xp._io.source import ReadOptions
from kmeans_xp._text import count, printable
from kmeans_xp.cli import _summary
from kmeans_xp.cli._fitting import fit_model
from kmeans_xp.cli._labelling import RowLabels, label_rows, write_labels
from kmeans_xp.cli._paths import check_outputs
from kmeans_xp.cli._report import write_report
from kmeans_xp.cli._saved import SavedFit
from kmeans_xp.exceptions import BlankRowsWarning
from kmeans_xp.report._describe import describe_sheet
from kmeans_xp.report._hints import column_deviations, sample_rows


def describe(arguments: Namespace) -> None:
    with naming(arguments.table):
        sheet = _open(arguments)
        read_sheet(sheet, None, [], keeps_text=True, progress=True)
    _say(f"{count(sheet.n_rows, 'row')}.", *_summary.about_reading(sheet))
    for column in sheet.columns:
        try:
            if column.is_numeric and (column.n_texts or column.guess):
                check_numbers(sheet, [column])
        except ValueError as flaw:
            _say(f"Note: {flaw}")
    encoding = sys.stdout.encoding or "utf-8"
    print(repr(describe_sheet(sheet)).encode(encoding, "backslashreplace").decode(encoding))


def fit(arguments: Namespace) -> None:
    outputs = {"-o": _output(arguments), "--save": arguments.save, "--report": arguments.report}
    check_outputs(outputs, [arguments.table])
    # Only --save may replace the model that a refit starts from.
    check_outputs(outputs | {"--save": None}, [arguments.init])
    start = SavedFit.read(arguments.init) if arguments.init else None
    if start:
        start.check_refit(arguments.k)
    request = Request(
        id=arguments.id,
        truth=arguments.truth,
        columns=arguments.columns,
        ignore=arguments.ignore,
        weights=arguments.weights or next(iter(start.weights if start else ()), None),
        keep=arguments.keep,
        keeps_text=bool(arguments.report),
    )
    _fit_sheet(arguments, *_read(arguments, request, start), start)


def predict(arguments: Namespace) -> None:
    check_outputs({"-o": _output(arguments)}, [arguments.table, arguments.model])
    saved = SavedFit.read(arguments.model)
    model = saved.model.set_params(device=arguments.device)
    sheet, roles, X = _read(arguments, Request(arguments.id, keep=arguments.keep), saved)
    _say(*_summary.about_columns(sheet, roles))
    with _reporting_warnings([]):
        labelling = label_rows(model, X, count_gaps(X), arguments.distance)
    with _optional("The summary"):
        _say(*_summary.about_unlabelled(sheet, model, labelling))
        _show(_summary.size_table(model, labelling))
        _say(*_summary.about_drift(saved, sample_rows(X), X))
    _write_labels(_output(arguments), sheet, roles, labelling)


def demo(arguments: Namespace) -> None:
    """Profile, choose k, fit and label, as `describe` and `fit` would for a file."""
    check_outputs({"-o": _output(arguments), "--report": arguments.report}, [])
    data = kmeans_xp.datasets.stand_in(arguments.rows)
    source = ArrayColumns(data.table | {"group": data.groups})
    sheet = Sheet("the stand-in table", source, ReadOptions())
    roles = read_with_roles(sheet, Request(truth="group"))
    _say("A generated stand-in table, drawn from seven overlapping groups:")
    _show(kmeans_xp.describe(data.table))
    _fit_sheet(arguments, sheet, roles, Features(sheet, roles.features), None)
    _say("", "For a table of your own: kmeans-xp fit data.csv -o labels.csv --report report.html")


def _fit_sheet(
    arguments: Namespace, sheet: Sheet, roles: Roles, X: Features, start: SavedFit | None
) -> None:
    notes = _say(*_summary.about_columns(sheet, roles))
    sample, gaps = sample_rows(X), count_gaps(X)
    with _optional("The check for codes that mean missing"):
        notes += _say(*_summary.about_codes(sample, X))
    weights = read_weights(sheet, roles.weights, gaps == X.shape[1])
    with _reporting_warnings(notes):
        fitted = fit_model(X, gaps, weights, arguments, start and start.model)
        labelling = label_rows(fitted.model, X, gaps, arguments.distance)
    with _optional("The summary"):
        if fitted.sweep is not None:
            _show(fitted.sweep)
        _say(*_summary.about_fit(fitted, sheet.n_rows))
        notes += _say(*_summary.about_unlabelled(sheet, fitted.model, labelling))
        _show(_summary.center_table(fitted.model, X, labelling))
        notes += _say(*_summary.about_truth(sheet, roles, labelling))
        notes += _say(*_summary.about_skew(fitted.model, labelling, sample, X))
        notes += _say(*_summary.about_drift(start, sample, X) if start else ())
    if arguments.save:
        SavedFit.of(fitted.model, sheet, roles, column_deviations(sample)).write(arguments.save)
        _say(f"Wrote the model to {arguments.save}")
    if arguments.report:
        with _optional("The report"):
            write_report(arguments, sheet, roles, X, fitted, labelling, notes)
            _say(f"Wrote the report to {arguments.report}")
    if arguments.command == "fit" or arguments.output:
        _write_labels(_output(arguments), sheet, roles, labelling)


def _open(arguments: Namespace, saved_na: Sequence[str] = ()) -> Sheet:
    options = ReadOptions(
        na=tuple(dict.fromkeys([*saved_na, *arguments.na])),
        encoding=arguments.encoding,
        delimiter=arguments.delimiter,
        decimal=arguments.decimal,
        header_line=arguments.header,
    )
    return open_sheet(arguments.table, options)


def _read(
    arguments: Namespace, request: Request, saved: SavedFit | None
) -> tuple[Sheet, Roles, Features]:
    with naming(arguments.table):
        sheet = _open(arguments, saved.na if saved else ())
        read = saved.read_its_columns if saved else read_with_roles
        roles = read(sheet, request, progress=True)
        check_encoding(sheet, [roles.id] if roles.id else [])
        X = Features(sheet, roles.features)
        if saved and X.shape[1] != saved.model.n_features_in_:
            needed = count(saved.model.n_features_in_, "column")
            raise ValueError(f"the model needs {needed} of numbers, but this has {X.shape[1]}.")
    X.names = saved.model.column_names_ if saved else X.names
    return sheet, roles, X


def _output(arguments: Namespace) -> Path | None:
    return None if arguments.output in (None, Path("-")) else Path(arguments.output)


def _write_labels(path: Path | None, sheet: Sheet, roles: Roles, labelling: RowLabels) -> None:
    if n_formulas := write_labels(path, sheet, roles, labelling):
        cells = count(n_formulas, "cell")
        _say(f"Put an apostrophe before {cells} that a spreadsheet would run as a formula.")
    if path is not None:
        _say(f"Wrote {count(sheet.n_rows, 'row')} to {path}")


def _say(*lines: str) -> list[str]:
    for line in lines:
        print(printable(line), file=sys.stderr)
    return list(lines)


def _show(table: object) -> None:
    print("", table, "", sep="\n", file=sys.stderr)


@contextmanager
def _optional(part: str) -> Iterator[None]:
    """The labels are the job. Whatever only describes them must not cost them."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:
        _say(f"Warning: {part} could not be made ({error}).")


@contextmanager
def _reporting_warnings(notes: list[str]) -> Iterator[None]:
    """Say the library's warnings as lines of the summary."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        warnings.simplefilter("ignore", BlankRowsWarning)  # The summary says more.
        yield
    notes += _say(*dict.fromkeys(f"Warning: {warning.message}" for warning in caught or ()))
