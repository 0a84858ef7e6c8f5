"""Fixtures for a real or simulated card, and for the Triton kernels."""

import pytest

from tests.backends import BACKENDS
from tests.gpu.cards import RealGpu, SimulatedGpu

# A test that takes one of these fixtures exists only for the backends that can serve it.
_SERVED_BY = {
    "gpu": ("strict-device1", "cupy-portable", "cupy-fused"),
    "launches": ("triton-interpreter", "cupy-fused"),
}


def pytest_collection_modifyitems(items):
    def is_served(item):
        needs = _SERVED_BY.keys() & getattr(item, "fixturenames", ())
        return all(item.callspec.params["backend"] in _SERVED_BY[name] for name in needs)

    items[:] = filter(is_served, items)


@pytest.fixture
def gpu(backend, monkeypatch):
    kind = RealGpu if backend.device.library == "cupy" else SimulatedGpu
    card = kind(backend.device, monkeypatch)
    yield card
    card.close()


@pytest.fixture
def simulated(monkeypatch):
    card = SimulatedGpu(BACKENDS["strict-device1"]().device, monkeypatch)
    yield card
    card.close()


@pytest.fixture
def launches(backend, monkeypatch):
    """The names of the Triton kernels that have been launched."""
    from kmeans_xp._kernels.triton import launch

    names, call = [], launch.Launch.__call__

    def noted(self, **replaced):
        names.append(self.kernel.__name__)
        call(self, **replaced)

    monkeypatch.setattr(launch.Launch, "__call__", noted)
    return names
