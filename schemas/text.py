"""Fitting text into a message or a cell."""


def shortened(text: str, width: int) -> str:
    """Return the text, cut with an ellipsis if it has more than `width` characters."""
    return text if len(text) <= width else text[: width - 1] + "…"
