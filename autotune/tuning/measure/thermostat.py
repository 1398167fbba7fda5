"""Watches a processor's clock through a reference kernel: pauses a tune while it throttles, and warms a GPU up."""

import math
from collections.abc import Callable
from functools import partial
from statistics import median

from autotune.tuning.budget import Clock

THROTTLED, RECOVERED = 0.75, 0.9  # of the speed at the start
FIRST_READINGS = 3
CHECK_SECONDS = 1.0
CHECK_READINGS = 30  # where a reading is slow, the time between checks is that of so many
WARM_SECONDS = 0.1  # an idle core's clock takes tens of milliseconds to rise
RISE_SECONDS = 0.4  # a GPU's governor looks at its load every 20 to 100 ms, and may rise a step at a time
GLANCE_SECONDS, LOAD_SECONDS = 0.01, 0.04  # of a GPU's readings: it must be busy far longer than it idles between them
NAP_SECONDS = 0.5
LONGEST_PAUSE = 30.0
PAUSE_SHARE = 0.2  # of what is left of the budget


class Thermostat:
    subject = "the device"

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
            self._cool_down(speed, at_most)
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

    def _cool_down(self, speed: float, at_most: float) -> None:
        with self._clock.phase("cooling"):
            self._pause(speed, min(LONGEST_PAUSE, PAUSE_SHARE * self._clock.left, at_most / 2))

    def _pause(self, speed: float, seconds: float) -> None:
        usual, ends = median(self._cool), self._clock.elapsed + seconds
        if seconds < NAP_SECONDS:
            return
        if not self.pauses:
            share = f"{speed / usual:.0%}"
            self._note(f"{self.subject} is throttling, at {share} of its speed, so tuning pauses while it does")
        self.pauses += 1
        while self._clock.elapsed + NAP_SECONDS <= ends:
            self._clock.sleep(NAP_SECONDS)
            if (speed := self._warm_speed()) >= RECOVERED * usual:
                return
        # Candidates are compared only within a round, so a device that stays slow can still be tuned.
        self._cool = [speed] * FIRST_READINGS
        self._note(
            f"{self.subject} stays at {speed / usual:.0%} of its first speed; tuning goes on, but try to cool it"
        )


class GpuThermostat(Thermostat):
    """A GPU's clock falls whenever it idles, as it does while a kernel is built, so it is warmed before each timing."""

    subject = "the GPU"

    def __init__(self, speed: Callable[[float], float], clock: Clock, note: Callable[[str], None]) -> None:
        """`speed` runs the reference kernel for so many seconds."""
        super().__init__(partial(speed, GLANCE_SECONDS), clock, note)
        self._under_load = partial(speed, LOAD_SECONDS)
        self._reached = math.inf
        """The speed that the last warming ended at."""

    def wait(self, at_most: float) -> None:
        speed = self._warm_speed()
        self._cool = self._cool or [speed]
        if speed < THROTTLED * median(self._cool):
            self._cool_down(speed, at_most)

    def has_held(self) -> bool:
        """Whether the clock is still where `wait` left it. One slow reading may be a stall of the host."""
        return any(self._speed() >= THROTTLED * self._reached for _ in range(2))

    def _warm_speed(self, best: float = 0) -> float:
        """Stops early at the speed of last time, unless that was a throttled one."""
        usual = median(self._cool or [0])
        enough = RECOVERED * (self._reached if self._reached >= THROTTLED * usual else usual)
        best = max(best, self._speed())  # the first one also builds the kernel
        ends = self._clock.elapsed + RISE_SECONDS
        while best < enough and self._clock.elapsed < ends:
            best = max(best, self._under_load())
        # Stopping early must not lower the aim, or each warming would end a tenth below the last.
        self._reached = max(best, self._reached) if best >= enough else best
        return best
