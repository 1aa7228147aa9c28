"""The one error that anyview raises on purpose."""

from collections.abc import Collection


class AnyviewError(ValueError):
    """Bad input. The message names the value, the likely cause and the fix."""


def require_choice(what: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise AnyviewError(f"Unknown {what} {value!r}. Choose from: {', '.join(choices)}.")


def require_range(what: str, value: float, low: float, high: float = float("inf")) -> None:
    if not low <= value <= high:
        bounds = f"at least {low}" if high == float("inf") else f"between {low} and {high}"
        raise AnyviewError(f"{what} is {value}; it must be {bounds}.")
