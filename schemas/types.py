"""Integer widths for stored fields: each is a range check when read and an Arrow type when sealed."""

from typing import TYPE_CHECKING, Annotated, TypeVar

from msgspec import Meta

T = TypeVar("T")

# Null in a stored row if only a replay can tell it. An event that a console has just made always has it.
if TYPE_CHECKING:
    Replayed = Annotated[T, "null until a replay"]
else:
    Replayed = T | None

Int8 = Annotated[int, Meta(ge=-(2**7), lt=2**7, extra={"arrow": "int8"})]
Int32 = Annotated[int, Meta(ge=-(2**31), lt=2**31, extra={"arrow": "int32"})]
UInt32 = Annotated[int, Meta(ge=0, lt=2**32, extra={"arrow": "uint32"})]
UInt64 = Annotated[int, Meta(ge=0, extra={"arrow": "uint64"})]
