"""Opening an archive that came as one zip file: it is checked, and unpacked for as long as the process lives."""

import atexit
import os
import shutil
import stat
import tempfile
import zipfile
import zlib
from functools import cache
from pathlib import Path, PurePosixPath

from observerbench.schemas.errors import DamagedError, InputError
from observerbench.schemas.format import MIB
from observerbench.storage.manifest import MANIFEST

MAX_UNPACKED_BYTES = 32 * 2**30
MAX_MEMBERS = 10_000
# Parquet is compressed already, so a real archive barely shrinks.
MAX_EXPANSION = 100
_SMALL_BYTES = 16 * MIB


def unpacked(path: Path, source: object = None) -> Path:
    """Unpack a zipped archive, and return the folder that holds its manifest.

    `source` names it in messages, if `path` is only a copy.
    """
    found = path.stat()
    return _unpack(path, str(source or path), (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns))


def is_zip(path: Path) -> bool:
    """Return whether a file begins as a zip does, so that one that is cut short still counts."""
    with path.open("rb") as file:
        return file.read(2) == b"PK"


@cache
def _unpack(path: Path, shown: str, stamp: object) -> Path:
    if not is_zip(path):
        raise InputError(f"{shown} is a file but not a zip, and a store is a folder or a zipped archive.")
    scratch = Path(tempfile.mkdtemp(prefix="obench-"))
    atexit.register(_remove, scratch, os.getpid())
    try:
        with zipfile.ZipFile(path) as bundle:
            _check_members(shown, bundle.infolist(), path.stat().st_size)
            inside = _archive_folder(shown, bundle.namelist())
            bundle.extractall(scratch / path.name)  # it never writes more than a member declares
    except BaseException as error:
        _remove(scratch, os.getpid())
        if isinstance(error, zipfile.BadZipFile | zlib.error | EOFError | NotImplementedError | UnicodeError):
            raise DamagedError(f"{shown} is damaged: {str(error) or 'it is cut short'}.") from None
        raise
    return scratch / path.name / inside


def _check_members(shown: str, members: list[zipfile.ZipInfo], zip_bytes: int) -> None:
    if len(members) > MAX_MEMBERS:
        raise InputError(f"{shown} has {len(members):,} members, over the limit of {MAX_MEMBERS:,}.")
    seen: set[PurePosixPath] = set()
    for member in members:
        name = PurePosixPath(member.filename)
        escapes = name.is_absolute() or ".." in name.parts or any(mark in member.orig_filename for mark in "\\:\0")
        if escapes or name in seen or stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
            raise InputError(
                f"{shown} has an unsafe member, {member.filename!r}. Each must be a plain file or folder "
                "inside the archive, named once."
            )
        if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(f"{shown} is encrypted, or compressed by other means than deflate. Unzip it first.")
        seen.add(name)
    size = sum(member.file_size for member in members)
    limit = min(MAX_UNPACKED_BYTES, max(_SMALL_BYTES, MAX_EXPANSION * zip_bytes))
    if size > limit:
        raise InputError(
            f"{shown} would unpack to {size:,} bytes, over the limit of {limit:,} for a zip of its size. "
            "If you trust it, unzip it yourself and name the folder."
        )


def _archive_folder(shown: str, names: list[str]) -> PurePosixPath:
    """Return the top folder, or the one folder in it, as when a file manager zips an archive."""
    folders = [name.parent for name in map(PurePosixPath, names) if name.name == MANIFEST and len(name.parts) <= 2]
    if len(folders) != 1:
        raise InputError(
            f"{shown} is not a zipped archive: it needs one {MANIFEST} at its top, and has {len(folders)}."
        )
    return folders[0]


def _remove(scratch: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must leave it to its parent
        shutil.rmtree(scratch, ignore_errors=True)
