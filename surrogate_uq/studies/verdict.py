"""Whether to trust a surrogate, in plain words.

Predictions and statistics are judged apart: a surrogate can be accurate near its runs while the
input distributions ask about places where there are none.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from surrogate_uq.core.messages import Guess, Level

_WORST_FIRST: tuple[Level, ...] = ("poor", "caution", "good", "note")


class Finding(NamedTuple):
    level: Level
    text: str


@dataclass(frozen=True)
class Verdict:
    """What was found about the predictions, and about the statistics drawn from them.

    Attributes
    ----------
    headline
        One sentence on how far to trust the surrogate.
    prediction_level, statistics_level
        "good", "caution" or "poor".
    findings
        Each with a `level` and a `text`, the worst first.
    """

    predictions: Sequence[Finding]
    statistics: Sequence[Finding]

    @property
    def prediction_level(self) -> Level:
        return _worst(self.predictions)

    @property
    def statistics_level(self) -> Level:
        """Statistics are never sounder than the predictions behind them."""
        return _worst([*self.predictions, *self.statistics])

    @property
    def headline(self) -> str:
        match self.prediction_level, self.statistics_level:
            case "poor", _:
                return "Do not rely on this surrogate."
            case "good", "good":
                return "This surrogate can be trusted within the region that its runs cover."
            case "good", "caution":
                return "Trust the predictions near the runs, but read the statistics with care."
            case "good", _:
                return "Trust the predictions near the runs, but do not rely on the statistics."
            case _, "poor":
                return "Use the predictions with care, and do not rely on the statistics."
        return "Use this surrogate with care."

    @property
    def findings(self) -> list[Finding]:
        """The worst first."""
        return sorted(
            [*self.predictions, *self.statistics], key=lambda f: _WORST_FIRST.index(f.level)
        )


def guessed(guesses: Iterable[Guess]) -> list[Finding]:
    """Decisions about the data that change the answer."""
    return [Finding("caution" if guess.doubtful else "note", guess.text) for guess in guesses]


def _worst(findings: Iterable[Finding]) -> Level:
    return min(["good", *(level for level, _ in findings)], key=_WORST_FIRST.index)
