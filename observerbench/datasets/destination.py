"""Publishing an export, so that it appears whole or not at all and replaces only what it is told to."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from observerbench.schemas.errors import InputError
from observerbench.storage import disk, locks

Recognise = Callable[[Path], bool]
"""Whether a folder holds an earlier export and nothing else."""


_LITTER = re.compile(r"(.*/)?(\.DS_Store|\._[^/]*|Thumbs\.db|desktop\.ini)|\.cache/huggingface/.*|\.gitattributes")


def files_in(folder: Path) -> set[str]:
    """List a folder's files at any depth, without those that file managers and the Hub leave behind."""
    names = (file.relative_to(folder).as_posix() for file in folder.rglob("*") if not file.is_dir())
    return {name for name in names if not _LITTER.fullmatch(name)}


@contextmanager
def published(path: Path, overwrite: bool, earlier: Recognise | None = None) -> Iterator[Path]:
    """Yield a hidden path at which to build a file or, with `earlier`, a folder. It replaces `path` at the end."""
    target = path.resolve()
    with disk.translated("write", path):
        _check_free(path, overwrite, earlier)
        disk.make_folder(target.parent)
        with tempfile.TemporaryDirectory(prefix=".obench-", dir=target.parent) as scratch:
            staged = Path(scratch, "new")
            yield staged
            for written in (*staged.rglob("*"), staged):
                disk.sync(written)
            with locks.exclusive(lock := target.with_name(f".{target.name[-100:]}.lock")):
                try:
                    _check_free(path, overwrite, earlier)  # an export takes long enough for another to finish
                    _swap(staged, target, Path(scratch, "old"))
                finally:
                    lock.unlink(missing_ok=True)
            disk.sync(target.parent)


def _check_free(path: Path, overwrite: bool, earlier: Recognise | None) -> None:
    if not path.exists() or (earlier is not None and path.is_dir() and _is_empty(path)):
        return
    if not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or replace it with --overwrite.")
    if not (path.is_file() if earlier is None else path.is_dir() and earlier(path)):
        raise InputError(f"{path} holds something other than an export of this kind, and is never overwritten.")


def _is_empty(folder: Path) -> bool:
    return all(_LITTER.fullmatch(path.name) and path.is_file() for path in folder.iterdir())


def _swap(staged: Path, target: Path, aside: Path) -> None:
    try:
        if target.is_dir():
            os.rename(target, aside)
        os.replace(staged, target)
    except BaseException:
        if aside.exists() and not target.exists():
            shutil.move(aside, target)
        raise
