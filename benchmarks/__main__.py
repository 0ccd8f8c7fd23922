"""Prints the tables of docs/performance.md: python -m benchmarks [PART ...]"""

import sys
from importlib import import_module

PARTS = (
    "recorders",
    "wrapper",
    "training_runs",
    "trainers",
    "scalars",
    "workers",
    "wide",
    "pools",
    "games",
    "late",
    "reading",
    "parallel",
    "memory",
    "branches",
    "datasets",
    "pictures",
    "extractors",
    "scale",
    "training",
    "browse",
    "real_run",
    "comparing",
)


def main(chosen: list[str]) -> None:
    if unknown := set(chosen) - set(PARTS):
        sys.exit(f"Unknown part {unknown.pop()!r}. Choose from: {', '.join(PARTS)}.")
    if "recorders" in chosen:
        from benchmarks.recorders import ROWS, table

        print(table(list(ROWS)), end="\n\n", flush=True)
    if others := [name for name in chosen if name != "recorders"]:
        print("| Measure | Figure |\n|---|--:|")
    for name in others:
        for label, figure in import_module(f"benchmarks.{name}").measure():
            print(f"| {label} | {figure} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(PARTS))
