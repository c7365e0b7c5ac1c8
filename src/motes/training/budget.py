"""How much of its budget a run has used."""

import math
import time
from collections.abc import Callable

from motes.training.run import Run


class Budget:
    """Advances a run's progress, by steps for a budget in epochs and by the clock for one in minutes.

    `started` is when this process's work on the run began, on `clock`.
    """

    def __init__(self, run: Run, started: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._run, self._clock = run, clock
        self._origin = started - run.seconds
        self._steps = max(1, round(run.request.epochs * run.epoch_steps)) if run.request.epochs else None
        self.seconds = 60 * run.request.minutes if run.request.minutes else math.inf
        self.step_seconds = 0.0
        self._last: float | None = None

    def left(self) -> float:
        """Seconds until the whole command must have ended."""
        return self.seconds - (self._clock() - self._origin)

    def expected_left(self) -> float:
        return self.left() if self._steps is None else (self._steps - self._run.step) * self.step_seconds

    def pause(self) -> None:
        """The time until the next step ends is not training time."""
        self._last = None

    def tick(self) -> None:
        self._run.seconds = self._clock() - self._origin

    def advance(self, reserve: float) -> None:
        """Count a step, keeping `reserve` seconds for what follows training."""
        run, now = self._run, self._clock()
        # A wait for a compiler should not use up the warm-up, so one step counts for at most a hundredth of the budget.
        spent = 0.0 if self._last is None else now - self._last
        spent = min(spent, max(self.seconds / 100, 3 * self.step_seconds))
        self.step_seconds += (spent - self.step_seconds) * (0.05 if self.step_seconds and spent else bool(spent))
        self._last = now
        run.step += 1
        self.tick()
        if self._steps is not None:
            run.progress = run.step / self._steps
        elif (left := self.left() - reserve - self.step_seconds) <= 0:
            run.progress = 1.0
        else:
            run.progress += (1 - run.progress) * spent / (left + spent)
