"""The exception type for errors that the user can correct, and the check of a choice."""

from collections.abc import Collection


class TigersynthError(Exception):
    """An error whose one-line message names the location, the problem and the remedy."""


def check_choice(parameter: str, value: str | None, choices: Collection[str | None]) -> None:
    """Raise TigersynthError unless `value` is one of `choices`. The message omits a None choice."""
    if value not in choices:
        names = ", ".join(filter(None, choices))
        raise TigersynthError(f'{parameter} must be one of {names}, got "{value}"')
