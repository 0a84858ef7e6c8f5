import csv
import io
from types import SimpleNamespace

import pytest

from kmeans_xp.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs the command in an empty folder, and parses what it writes."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        try:
            code = main(line.split())
        except SystemExit as stop:
            code = stop.code
        out, err = capsys.readouterr()
        assert code == status, err
        assert status or "could not be made" not in err or "on purpose" in err
        header, *rows = list(csv.reader(io.StringIO(out, newline=""))) or [[]]
        labels = [row[1] for row in rows] if "Predicted" in header else None
        return SimpleNamespace(out=out, err=err, header=header, rows=rows, labels=labels)

    return run
