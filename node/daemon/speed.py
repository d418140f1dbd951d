"""What a worker can be expected to train, in samples a second."""

from dataclasses import dataclass

# A worker that lost its cells while its machine was busy is never timed again, unless it is given another chance.
SECOND_CHANCE_SECONDS = 300
_SMOOTHING = 0.3


@dataclass
class Speed:
    _recent: float = 0
    _best: float = 0
    _timed_at: float = 0
    _is_guess: bool = True

    def note(self, rate: float, now: float) -> None:
        self._recent += (rate - self._recent) * (1 if self._is_guess else _SMOOTHING)
        self._best, self._timed_at, self._is_guess = max(self._best, self._recent), now, False

    def expected(self, now: float, idle: bool) -> float:
        """0 until it has been timed. After a long rest, the best that it has done, until it is timed again."""
        if idle and now - self._timed_at > SECOND_CHANCE_SECONDS:
            self._recent, self._is_guess = self._best, True
        return self._recent
