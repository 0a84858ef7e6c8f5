"""Runs every code sample in the docs and the docstrings."""

import doctest
import inspect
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


def public_calls():
    calls = {name: getattr(kmeans_xp, name) for name in kmeans_xp.__all__}
    for module in ("datasets", "metrics", "plot"):
        names = getattr(calls[module], "__all__", ())
        calls |= {f"{module}.{name}": getattr(calls[module], name) for name in names}
    for kind in ("KMeans", "MiniBatchKMeans"):
        methods = {"fit", "partial_fit", "predict", "transform", "score", "save"}
        calls |= {f"{kind}.{n}": getattr(calls[kind], n) for n in methods & set(dir(calls[kind]))}
    # The other classes are results, which users do not build.
    return {n: c for n, c in calls.items() if inspect.isfunction(c) or n.endswith("KMeans")}


def test_help_describes_every_parameter_with_its_default():
    faults = []
    for name, call in public_calls().items():
        section = inspect.getdoc(call).partition("Parameters\n---")[2].partition("\n\n")[0]
        entries = re.findall(r"^([\w*, ]+)(?: :(.*))?$", section, re.MULTILINE)
        described = {each.strip("* "): kind for names, kind in entries for each in names.split(",")}
        for parameter in inspect.signature(call).parameters.values():
            kind = described.get(parameter.name)
            has_default = parameter.default is not parameter.empty
            if parameter.name != "self" and (
                kind is None or (has_default and "default" not in kind)
            ):
                faults.append(f"{name}: {parameter.name}")
    assert not faults, "\n".join(faults)
