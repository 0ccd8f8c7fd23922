"""The format's version, and the limits that readers enforce before they allocate."""

from observerbench.schemas.errors import DamagedError, NewerFormatError

FORMAT_VERSION = 3

MIB = 2**20
MAX_RECORD_BYTES = 64 * MIB
MAX_MANIFEST_BYTES = 16 * MIB
MAX_SNAPSHOT_BYTES = 16 * MIB
MAX_NESTING = 32


def check_version(found: object, where: object) -> None:
    if type(found) is int and found > FORMAT_VERSION:
        raise NewerFormatError(
            f"{where} has format version {found}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade observerbench to open it."
        )
    if type(found) is not int or found < 1:
        raise DamagedError(f"{where} is damaged: it names no valid format version.")
