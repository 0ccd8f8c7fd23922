"""A process that records or reads cases for `test_release.py`, on the last release or on today's code.

This folder is copied into the release. It therefore uses only that release's public names, and no other test code.
"""

import importlib
import json
import os
import pickle
import sys
import traceback
import warnings

import pyarrow as pa

import observerbench
from tests.golden.seeded.cases import CASES
from tests.golden.seeded.environments import register
from tests.golden.seeded.reading import read


def record_in_fork(case):
    """Record in a fork that has a process group of its own, so that it can be killed, and return its exit status."""
    for module in case.needs:
        importlib.import_module(module)
    if (child := os.fork()) == 0:
        os.setsid()
        try:
            case.record()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def read_to_file(case):
    try:
        with open("reading.pickle", "wb") as file:
            pickle.dump(read(case), file)
    except Exception:
        traceback.print_exc()
        return 1
    return 0


def serve(job):
    """Do `job` for the case and folder on each line of input, and answer with its status. The imports are paid once."""
    warnings.simplefilter("ignore")
    register()
    for name in observerbench.__all__:
        getattr(observerbench, name)
    pa.array([0])  # its first call imports pandas
    with open(os.dup(1), "w", buffering=1) as answers:
        print(observerbench.__file__, file=answers)
        for line in sys.stdin:
            name, folder = json.loads(line)
            os.chdir(folder)
            with open("output.txt", "w") as output:
                os.dup2(output.fileno(), 1)
                os.dup2(output.fileno(), 2)
            print(job(CASES[name]), file=answers)


if __name__ == "__main__":
    serve({"record": record_in_fork, "read": read_to_file}[sys.argv[1]])
