"""The command that has lately held formation, from which a breakaway can be flown open-loop."""

from __future__ import annotations

from probelink.onboard.core.messages import Command

TIME_CONSTANT_S = 4.0
BANK_TIME_CONSTANT_S = 0.3  # the formation's bank must keep up with a roll-in or roll-out


class TrimFilter:
    def __init__(self) -> None:
        self.command, self.age_s = Command(0.0, 0.0, 0.0), 0.0
        self._bank_rad = self._roll_offset_rad = 0.0

    def add_sample(self, step_s: float, steady: Command, bank_rad: float, has_rudder: bool) -> None:
        """`steady` would hold formation just now, and `bank_rad` is the part of its roll that the turn needs."""
        self.age_s += step_s
        gain, previous = step_s / min(self.age_s, TIME_CONSTANT_S), self.command
        self._bank_rad += (bank_rad - self._bank_rad) * step_s / min(self.age_s, max(BANK_TIME_CONSTANT_S, step_s))
        self._roll_offset_rad += (steady.roll_rad - bank_rad - self._roll_offset_rad) * gain
        self.command = Command(
            self._bank_rad + self._roll_offset_rad,
            previous.pitch_rad + (steady.pitch_rad - previous.pitch_rad) * gain,
            previous.throttle + (steady.throttle - previous.throttle) * gain,
            0.0 if has_rudder else None,  # the autopilot would otherwise hold our last deflection
        )
