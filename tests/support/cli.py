"""Running the program as a user does."""

import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from click.testing import CliRunner

from observerbench.cli.main import program

ROOT = Path(__file__).resolve().parents[2]
COMMAND = [sys.executable, "-m", "observerbench"]


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


class Obench:
    """Calls check the exit status. An exception that would have been a traceback fails the test."""

    def __call__(self, *arguments, status=0):
        done = CliRunner().invoke(program, list(map(str, arguments)), catch_exceptions=False, prog_name="obench")
        return _checked(Result(done.exit_code, done.stdout, done.stderr), status)

    def process(self, *arguments, status=0, **options):
        done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)
        assert "Traceback" not in done.stderr, done.stderr
        return _checked(Result(done.returncode, done.stdout, done.stderr), status)

    def rows(self, query, *arguments):
        return self("sql", query, "--format", "json", *arguments).json()


def _checked(result, status):
    assert status is None or result.status == status, result
    return result
