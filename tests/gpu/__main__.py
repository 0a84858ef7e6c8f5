"""Everything that needs a GPU: `python -m tests.gpu [pytest's arguments]`, from the source folder.

Runs every test that takes a backend on CuPy, with and without the Triton kernels, and then the
benchmark. Fails if there is no GPU.
"""

import os
import re
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parents[2]
NEEDED = ("array_api_compat", "cupy", "narwhals", "numba", "flashlib", "pandas", "pytest", "triton")
# Most of the time goes on compiling, for which CuPy and Triton use one core a process.
MOST_WORKERS = 12


def backend_test_files():
    """The others may import what a GPU machine lacks."""
    files = sorted(ROOT.glob("tests/**/test_*.py"))
    return [str(f) for f in files if re.search(r"[( ](backend|gpu)[,)]", f.read_text())]


def main():
    if missing := [name for name in NEEDED if not find_spec(name)]:
        sys.exit(f"These packages are missing: {', '.join(missing)}")
    from kmeans_xp._runtime import cuda
    from kmeans_xp._runtime.threads import default_thread_count

    try:
        cuda.find_gpu(None)
    except cuda.NoGpuError as error:
        sys.exit(str(error))
    tests = ["pytest", "-q", "--tb=short", "-rfEs", "--only-backend-tests", *backend_test_files()]
    tests += ["--backends=cupy-portable,cupy-fused", "--continue-on-collection-errors"]
    if find_spec("xdist"):
        tests += [f"-n{min(default_thread_count(), MOST_WORKERS)}", "--dist=worksteal"]
    # The benchmark runs even after a failure, since the next GPU may be a long time coming.
    outcomes = [run(*tests, *sys.argv[1:]), run("benchmarks.gpu")]
    for outcome, _ in outcomes:
        print(outcome)
    sys.exit(any(status for _, status in outcomes))


def run(module, *arguments):
    # JAX would otherwise take most of the GPU's memory in every process.
    settings = {"PYTHONUNBUFFERED": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    start, environment = time.perf_counter(), os.environ | settings
    status = subprocess.call([sys.executable, "-m", module, *arguments], cwd=ROOT, env=environment)
    verdict = "FAILED" if status else "passed"
    return f"{module} {verdict} in {time.perf_counter() - start:.0f} s", status


if __name__ == "__main__":
    main()
