"""The error that users can mend themselves."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """Bad settings or data. The command line prints the message without a traceback."""


@contextmanager
def as_input_error() -> Iterator[None]:
    """The stand-alone packages report bad input as a plain ValueError."""
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from error


def suggestion(name: str, choices: Iterable[str]) -> str:
    close = get_close_matches(name, list(choices), n=1)
    return f"Did you mean {close[0]}?" if close else ""


def unknown(what: str, name: str, choices: Iterable[str]) -> InputError:
    choices = sorted(choices)
    hint = suggestion(name, choices) or f"Choose from: {', '.join(choices)}."
    return InputError(f"Unknown {what} {name!r}. {hint}")
