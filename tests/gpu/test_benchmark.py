"""The GPU benchmark and its runner, as far as they go without a GPU."""

import subprocess
import sys

import pytest

from benchmarks import gpu
from tests.gpu.__main__ import ROOT


def test_the_benchmark_prints_every_table(simulated, monkeypatch, capsys):
    monkeypatch.setattr(gpu, "describe_card", str)
    monkeypatch.setattr(gpu, "upload_rate", lambda: 1e9)
    monkeypatch.setattr(gpu, "MANY", 2)
    monkeypatch.setitem(gpu.SHAPES, "tall", (10_000_000, 14, 8))
    with pytest.raises(SystemExit, match="1"):  # There are no fused kernels here.
        gpu.main(["--shrink=2500", "--repeats=1", "--only", "table", "streamed", "silhouette"])
    printed = capsys.readouterr().out
    for line in ("| 4,000 x 29 f32, 8 |", "| 4,000 x 14 f32, 8 |", "| ours | 400 x 29 |"):
        assert line in printed
    assert "portable failed" not in printed
    assert "MISSED table, fused / floor: nan" in printed


def test_the_runner_fails_without_a_card(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    command = [sys.executable, "-m", "tests.gpu"]
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert ended.returncode == 1
    assert any(word in ended.stderr for word in ("packages are missing", "NVIDIA driver"))
