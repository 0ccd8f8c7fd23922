"""Stamps builds with the Git revision, which an installed package has no other way to know."""

import runpy
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py
from setuptools.command.sdist import sdist

ROOT = Path(__file__).resolve().parent


def stamp(tree: str) -> None:
    revision = runpy.run_path(str(ROOT / "recorder" / "runs" / "revision.py"))["checkout_revision"](ROOT)
    if revision:
        Path(tree, "observerbench", "REVISION").write_text(revision)


class StampedBuild(build_py):
    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            stamp(self.build_lib)


class StampedSource(sdist):
    def make_release_tree(self, base_dir: str, files: list[str]) -> None:
        super().make_release_tree(base_dir, files)
        stamp(base_dir)


FLOORS = ("recorder", "replay", "schemas", "storage")
FOUND = find_packages(ROOT, include=[f"{name}*" for name in ("observerbench", *FLOORS)])

setup(
    packages=sorted({f"observerbench.{name}" if name.startswith(FLOORS) else name for name in FOUND}),
    cmdclass={"build_py": StampedBuild, "sdist": StampedSource},
)
