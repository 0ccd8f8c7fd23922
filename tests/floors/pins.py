"""Prints each dependency of the `all` extra, pinned to the oldest version that pyproject.toml allows.

pip would give their own dependencies the newest versions, so those that a promise rests on are pinned too.
"""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]

# The oldest that our direct dependencies allow. smoke.py exercises each promise.
INDIRECT = [
    "botocore==1.36.0",  # an object is created only if it is absent
    "yarl==1.17.0",  # a signed link is requested as it was signed
]


def requirements(listed):
    for requirement in listed:
        if own := re.fullmatch(r"observerbench\[(.*)\]", requirement):
            for extra in own[1].split(","):
                yield from requirements(project["optional-dependencies"][extra])
        else:
            yield requirement


if __name__ == "__main__":
    for requirement in sorted({*requirements([*project["dependencies"], "observerbench[all]"]), *INDIRECT}):
        print(requirement.replace(">=", "=="))
