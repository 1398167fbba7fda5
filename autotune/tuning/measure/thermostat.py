"""Pauses a tune while a reference kernel shows that the device is throttling."""

import math
from collections.abc import Callable
from statistics import median

from autotune.tuning.budget import Clock

THROTTLED, RECOVERED = 0.75, 0.9  # of the speed at the start
FIRST_READINGS = 3
CHECK_SECONDS = 1.0
CHECK_READINGS = 30  # where a reading is slow, the time between checks is that of so many
WARM_SECONDS = 0.1  # an idle core's clock takes tens of milliseconds to rise
NAP_SECONDS = 0.5
LONGEST_PAUSE = 30.0
PAUSE_SHARE = 0.2  # of what is left of the budget


class Thermostat:
    def __init__(self, speed: Callable[[], float], clock: Clock, note: Callable[[str], None]) -> None:
        """`speed` times the reference kernel."""
        self._reference, self._clock, self._note = speed, clock, note
        self._cool: list[float] = []
        self._due, self._quickest = 0.0, math.inf
        self.pauses = 0

    def wait(self, at_most: float) -> None:
        """Call it before timing anything. It looks about once a second."""
        if self._clock.elapsed < self._due:
            return
        speed = self._speed()
        if len(self._cool) < FIRST_READINGS:
            self._cool.append(self._warm_speed(speed))
        elif (slow := THROTTLED * median(self._cool)) > speed and (speed := self._warm_speed(speed)) < slow:
            with self._clock.phase("cooling"):
                self._pause(speed, min(LONGEST_PAUSE, PAUSE_SHARE * self._clock.left, at_most / 2))
        self._due = self._clock.elapsed + max(CHECK_SECONDS, CHECK_READINGS * self._quickest)

    def _speed(self) -> float:
        started, speed = self._clock.elapsed, self._reference()
        self._quickest = min(self._quickest, self._clock.elapsed - started)
        return speed

    def _warm_speed(self, best: float = 0) -> float:
        ends = self._clock.elapsed + WARM_SECONDS
        while (best := max(best, self._speed())) and self._clock.elapsed < ends:
            pass
        return best

    def _pause(self, speed: float, seconds: float) -> None:
        usual, ends = median(self._cool), self._clock.elapsed + seconds
        if seconds < NAP_SECONDS:
            return
        if not self.pauses:
            self._note(f"the device is throttling, at {speed / usual:.0%} of its speed, so tuning pauses while it does")
        self.pauses += 1
        while self._clock.elapsed + NAP_SECONDS <= ends:
            self._clock.sleep(NAP_SECONDS)
            if (speed := self._warm_speed()) >= RECOVERED * usual:
                return
        # Candidates are compared only within a round, so a device that stays slow can still be tuned.
        self._cool = [speed] * FIRST_READINGS
        self._note(f"the device stays at {speed / usual:.0%} of its first speed; tuning goes on, but try to cool it")
