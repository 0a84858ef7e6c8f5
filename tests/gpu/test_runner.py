"""The runner of the GPU tests, as far as it goes without a GPU."""

import subprocess
import sys

from tests.gpu.__main__ import ROOT


def test_the_runner_fails_without_a_card(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    command = [sys.executable, "-m", "tests.gpu"]
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert ended.returncode == 1
    assert any(word in ended.stderr for word in ("packages are missing", "NVIDIA driver"))
