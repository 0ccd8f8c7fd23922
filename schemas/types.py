"""Integer widths for stored fields: each is a range check when read and an Arrow type when sealed."""

from typing import Annotated

from msgspec import Meta

Int8 = Annotated[int, Meta(ge=-(2**7), lt=2**7, extra={"arrow": "int8"})]
Int32 = Annotated[int, Meta(ge=-(2**31), lt=2**31, extra={"arrow": "int32"})]
UInt32 = Annotated[int, Meta(ge=0, lt=2**32, extra={"arrow": "uint32"})]
UInt64 = Annotated[int, Meta(ge=0, extra={"arrow": "uint64"})]
