"""The one place that imports the TypeSafe SDK, and the HTTP library that it is built on."""

from observerbench.schemas.errors import needs_extra

with needs_extra("jev", "Jev"):
    import httpx2
    import typesafe_sdk

__all__ = ["httpx2", "typesafe_sdk"]
