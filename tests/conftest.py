"""The `backend` fixture, which runs a test on each array library and kernel path."""

import pytest

from kmeans_xp import config_context
from tests.backends import BACKENDS, DEFAULT_BACKENDS


def pytest_addoption(parser):
    parser.addoption(
        "--backends",
        default=",".join(DEFAULT_BACKENDS),
        help=f"comma-separated, from {', '.join(BACKENDS)}; one that cannot run fails",
    )
    parser.addoption(
        "--only-backend-tests", action="store_true", help="leave out tests that take no backend"
    )


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        names = metafunc.config.getoption("backends").split(",")
        metafunc.parametrize("backend", names, indirect=True)


def pytest_collection_modifyitems(config, items):
    if config.getoption("only_backend_tests"):
        items[:] = [item for item in items if "backend" in getattr(item, "fixturenames", ())]


@pytest.fixture
def backend(request):
    chosen = BACKENDS[request.param]()
    with config_context(kernels=chosen.kernels):
        yield chosen


@pytest.fixture(params=["euclidean", "manhattan", "cosine"])
def metric(request):
    return request.param
