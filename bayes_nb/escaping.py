"""Escaping and truncation of user text for messages, terminals and plot labels."""

import textwrap
from collections.abc import Iterable
from typing import Any


def escape_text(value: Any) -> str:
    """Return `value` as text, with control characters escaped so that a terminal does not interpret them."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def truncate_text(value: Any, max_length: int) -> str:
    """Return `value` as escaped text of at most `max_length` characters."""
    text = escape_text(value)
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def quote_text(text: str) -> str:
    """Return `text` quoted for a message: truncated, on one line, and with control characters escaped."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def format_name_list(names: Iterable[str], max_count: int = 12) -> str:
    """Return the first `max_count` names, followed by the number of omitted ones."""
    names = list(names)
    omitted_count = len(names) - max_count
    return ", ".join(names[:max_count]) + (f" and {omitted_count:,} more" if omitted_count > 0 else "")


def format_plot_label(value: Any, max_length: int = 44) -> str:
    """Return `value` truncated, with dollar signs escaped so that Matplotlib does not parse mathtext."""
    return truncate_text(value, max_length).replace("$", r"\$")


def wrap_text(paragraph: str, width: int = 100) -> str:
    """Return `paragraph` escaped, in lines of at most `width` characters."""
    return textwrap.fill(escape_text(paragraph), width, break_on_hyphens=False)
