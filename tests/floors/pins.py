"""Prints each dependency of the `all` extra, pinned to the oldest version that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]


def requirements(listed):
    for requirement in listed:
        if own := re.fullmatch(r"observerbench\[(.*)\]", requirement):
            for extra in own[1].split(","):
                yield from requirements(project["optional-dependencies"][extra])
        else:
            yield requirement


if __name__ == "__main__":
    for requirement in sorted({*requirements([*project["dependencies"], "observerbench[all]"])}):
        print(requirement.replace(">=", "=="))
