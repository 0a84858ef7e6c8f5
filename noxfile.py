"""`nox` runs what CI runs. `nox -l` lists the other sessions."""

import sys
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.sessions = ["lint", "types", "tests", "examples", "torch", "jax", "cuda", "wheel"]
nox.options.reuse_venv = "yes"

PROJECT = nox.project.load_toml("pyproject.toml")
# A release with a CPU build that is known to pass; plain `torch` may pull gigabytes of CUDA.
TORCH = "torch==2.13.0"


def install(session, extras, *groups, also=()):
    packages = nox.project.dependency_groups(PROJECT, *groups)
    session.install("-e", f".[{extras}]" if extras else ".", *packages, *also)


def pytest(session, *arguments):
    session.run("pytest", "-q", "-n", "auto", "--dist", "worksteal", *arguments)


@nox.session
def lint(session):
    """ruff on all code, and a check that imports follow the layers."""
    session.install(*nox.project.dependency_groups(PROJECT, "lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports", env={"PYTHONPATH": "."})


@nox.session
def types(session):
    """mypy, strict, on the source alone."""
    install(session, "cli,dask", "types")
    session.run("mypy")


@nox.session
def tests(session):
    """The suite on NumPy (portable and fused) and array-api-strict, with the docs' samples."""
    install(session, "cli,dask", "test")
    pytest(session, *session.posargs)


@nox.session
def examples(session):
    """The three workflows, end to end."""
    install(session, "plot", also=["pandas", "scikit-learn"])
    session.run("python", "examples/workflow_a.py", "--out", session.create_tmp())
    session.run("python", "examples/workflow_b.py", "--starts", "3")
    session.run("python", "examples/workflow_c.py", "--out", session.create_tmp())


@nox.session
def torch(session):
    """The backend tests on PyTorch CPU tensors."""
    install(session, "cli,dask", "test", also=[TORCH])
    pytest(session, "--backends=torch-portable,torch-fused", "--only-backend-tests")


@nox.session
def jax(session):
    """One smoke test per public call on JAX, which compiles every shape that it meets."""
    install(session, "plot", "test", also=["jax"])
    pytest(session, "--backends=jax", "tests/test_public_calls.py")


@nox.session
def cuda(session):
    """The CUDA code without a GPU: Triton's interpreter and compiler, and CuPy's signatures."""
    if sys.platform != "linux":
        session.skip("Triton runs on Linux only.")
    install(session, "cuda12", "test")
    kernel_tests = "kernels/test_primitives", "gpu/test_kernels", "test_hard_inputs"
    interpreted = (f"tests/{name}.py" for name in kernel_tests)
    pytest(session, "--backends=triton-interpreter", "--only-backend-tests", *interpreted)
    pytest(session, *map(str, Path("tests/gpu").glob("check_*.py")))


@nox.session
def gpu(session):
    """The suite on CuPy, and then the GPU benchmark. Fails without a GPU."""
    install(session, "cuda12,plot,parquet", "test", also=["cupy-cuda12x[ctk]", "flashlib"])
    session.run("python", "-m", "tests.gpu", *session.posargs)


@nox.session(reuse_venv=False)
def wheel(session):
    """Build a wheel, and use it from outside the checkout: with no extras, then adding each."""
    check, folder = Path("tests/installed.py").resolve(), Path(session.create_tmp()).resolve()
    session.run("python", "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ".")
    (built,) = folder.glob("*.whl")
    session.chdir(folder)
    session.install(built)
    session.run("python", "-I", check)
    for extra in ("parquet", "plot", "cli", "dask"):
        session.install(f"{built}[{extra}]")
        session.run("python", "-I", check, extra)


@nox.session
def oldest(session):
    """The suite on the oldest dependencies that are declared. Needs Python 3.11 or 3.12."""
    extras = PROJECT["project"]["optional-dependencies"]
    declared = [*PROJECT["project"]["dependencies"], *extras["cli"], *extras["dask"]]
    install(session, "", "test", also=[name.replace(">=", "==") for name in declared])
    pytest(session, "--backends=numpy-portable,numpy-fused", *session.posargs)


@nox.session
def benchmarks(session):
    """Every benchmark that needs no GPU. Options after `--` are passed on. Needs Python 3.12+."""
    install(session, "cli,dask", "benchmarks")
    session.run("python", "-m", "benchmarks", *session.posargs)
