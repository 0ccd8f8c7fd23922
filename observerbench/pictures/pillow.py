"""The one place that imports Pillow. Import this, or a module that does, only when a picture is wanted."""

from observerbench.schemas.errors import needs_extra

with needs_extra("view", "Drawing pictures"):
    from PIL import GifImagePlugin, Image, ImageDraw, ImageFont

__all__ = ["GifImagePlugin", "Image", "ImageDraw", "ImageFont"]
