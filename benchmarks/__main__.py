"""Runs every benchmark that needs no GPU, and so prints the tables of docs/benchmarks.md.

Options such as `--data FOLDER` and `--full` are passed on to each.
"""

import subprocess
import sys

SCRIPTS = "estimator", "default_fit", "special_tables", "analysis", "files"


def main() -> None:
    missed = []
    for name in SCRIPTS:
        print(f"\n# {name}", flush=True)
        # A process each, so that none inherits another's threads or memory.
        if subprocess.call([sys.executable, "-m", f"benchmarks.{name}", *sys.argv[1:]]):
            missed.append(name)
    sys.exit(f"\nTargets were missed in: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
