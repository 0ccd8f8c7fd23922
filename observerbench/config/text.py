"""Reading a user's text file, whatever editor or spreadsheet saved it."""

import codecs
import os

from observerbench.schemas.errors import InputError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def read_text(path: str | os.PathLike[str], limit: int) -> str:
    """The text, with `\\n` line ends. A file over `limit` bytes is refused unread."""
    try:
        with open(path, "rb") as file:
            data = b"" if (too_big := os.fstat(file.fileno()).st_size > limit) else file.read(limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if too_big or len(data) > limit:
        raise InputError(f"{path} is over the limit of {limit:,} bytes.")
    for encoding in _encodings(data):
        try:
            return data.decode(encoding).replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a\0")
        except UnicodeDecodeError:
            continue
    raise InputError(f"{path} is not text in a known encoding. Save it as UTF-8.")


def _encodings(data: bytes) -> list[str]:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return [encoding]
    if b"\0" in data[:2]:
        return ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    return ["utf-8", "cp1252"]
