"""Telling a caller how far a long piece of work has come."""

from collections.abc import Callable

Progress = Callable[[str, float], None]  # a label, and the fraction of the work that is done


def silent(label: str, fraction: float) -> None:
    """The `Progress` of work that nobody watches."""


def first_part(progress: Progress, share: float) -> Progress:
    """The `Progress` of a first step that takes `share` of the whole."""
    return lambda label, fraction: progress(label, share * fraction)
