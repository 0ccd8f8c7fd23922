"""Reading a user's text file, whatever editor or spreadsheet saved it."""

import os
from json import detect_encoding

from charset_normalizer import from_bytes

from observerbench.schemas.errors import InputError
from observerbench.storage.disk import user_path


def read_text(path: str | os.PathLike[str], limit: int) -> str:
    """Return a file's text, with Unix line ends. A file over `limit` bytes is refused unread."""
    try:
        with open(user_path(path), "rb") as file:
            if os.fstat(file.fileno()).st_size > limit or len(data := file.read(limit + 1)) > limit:
                raise InputError(f"{path} is over the limit of {limit:,} bytes.")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    # Settings and ids are not prose. Left to rank by looks, the library reads some short UTF-8 files as Chinese.
    encodings = ["utf-8", "cp1252"] if (form := detect_encoding(data)) == "utf-8" else [form.removesuffix("-sig")]
    readings = from_bytes(data, cp_isolation=encodings, threshold=100, preemptive_behaviour=False)
    if (text := min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)) is None:
        raise InputError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    return str(text).replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a\0")
