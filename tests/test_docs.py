"""Runs every code sample in the docs and the docstrings."""

import doctest
import re
import sys
from importlib import import_module
from pathlib import Path

import pytest

import kmeans_xp

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SAMPLE = re.compile(r"^```python\n(?!# Needs a GPU)(.*?)^```", re.DOTALL | re.MULTILINE)


def text_of(path):
    return path.read_text(encoding="utf-8")


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.mark.usefixtures("empty_folder")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if SAMPLE.search(text_of(p))], ids=lambda p: p.name
)
def test_samples_run(page):
    namespace = {"__name__": "sample"}
    for sample in SAMPLE.findall(text_of(page)):
        exec(compile(sample, page, "exec"), namespace)


@pytest.mark.usefixtures("empty_folder")
def test_docstring_examples():
    sources = [path for path in ROOT.glob("kmeans_xp/**/*.py") if ">>> " in text_of(path)]
    names = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in sources]
    homes = [import_module(name.removesuffix(".__init__")) for name in names]
    # These classes name the package as their module, so doctest does not find them in their own.
    homes += [kmeans_xp.KMeans, kmeans_xp.MiniBatchKMeans]
    runner = doctest.DocTestRunner()
    for home in homes:
        for test in doctest.DocTestFinder().find(home, globs=vars(sys.modules[module_of(home)])):
            runner.run(test)
    assert runner.tries > 0
    assert runner.failures == 0


def module_of(home):
    return home.__init__.__module__ if isinstance(home, type) else home.__name__


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", text_of(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []
