"""The one exception for a user's mistake."""

from collections.abc import Collection


class InputError(ValueError):
    """Bad data or settings. The message names the cause; the command line prints it and exits with 2."""


def first_line(error: Exception) -> str:
    """As much of a library's error as fits in one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:160]


def check_choice(what: str, value: object, known: Collection[str]) -> None:
    if value not in known:
        raise InputError(f"Unknown {what} {value!r}. Choose from: {', '.join(known)}.")
