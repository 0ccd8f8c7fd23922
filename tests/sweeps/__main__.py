"""Run the sweeps on every core: python -m tests.sweeps [crashes] [damage] [restores] [--share 0.05]

Each sweep's `trials` are calls that assert, and say what came of them. Workers are forked once those are set up.
"""

import multiprocessing
import random
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import click

from tests.sweeps import crashes, damage, restores

SWEEPS = {"crashes": crashes, "damage": damage, "restores": restores}
FAILED = "FAILED"
_trials = []


def attempt(number):
    try:
        return _trials[number]()
    except Exception:
        click.echo(f"{_trials[number]}\n{traceback.format_exc()}", err=True)
        return FAILED


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(SWEEPS)))
@click.option("--share", default=1.0, help="Run a seeded sample of this share of the trials.")
def main(names, share):
    failed = 0
    for name in names or SWEEPS:
        start, found = time.monotonic(), list(SWEEPS[name].trials())
        _trials[:] = random.Random(0).sample(found, max(1, round(share * len(found))))
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
            outcomes = Counter(pool.map(attempt, range(len(_trials))))
        click.echo(f"{name}: {len(_trials):,} of {len(found):,} trials in {time.monotonic() - start:.0f} s")
        for outcome, count in sorted(outcomes.items()):
            click.echo(f"{count:7,}  {outcome}")
        failed += outcomes[FAILED]
    raise SystemExit(bool(failed))


if __name__ == "__main__":
    main()
