"""Detects a lock on an object that is not the drogue's size, such as the tanker's fuselage.

The camera's range assumes the drogue's diameter, so on another object it changes at the wrong rate. The two aircraft's
velocities give the true change far more precisely than their positions do.
"""

from __future__ import annotations

import cmath
import math
from typing import NamedTuple

WINDOW_S = 12.0
# The tolerance: a margin, and fractions of the first range, of its change and of the time elapsed.
# After a turn, the velocities of two ArduPlane estimators can disagree by 0.3 m/s for some seconds.
MARGIN_M, RANGE_FRACTION, CHANGE_FRACTION, VELOCITY_ERROR_MPS = 0.6, 0.03, 0.08, 0.25
SWING_FRACTION = 0.5  # a drooping hose turns part of a vertical swing into a change of range
TURN_MARGIN_M_PER_RAD = 1.0  # the two errors below can also cancel in the offset
MAX_EXCEEDANCE_S = 0.5


class RangeSample(NamedTuple):
    time_s: float
    range_m: float
    offset_m: complex  # the observed drogue from the reported one, in the tanker's air-relative axes
    heading_rad: float  # of those axes
    swing_m: float  # across the track
    correction_m: complex  # TankerPath.correction_m


class RangeScaleCheck:
    def __init__(self) -> None:
        self._reference: RangeSample | None = None
        self._exceedance_time_s = math.inf

    def reset_reference(self) -> None:
        self._reference, self._exceedance_time_s = None, math.inf

    def is_consistent(self, sample: RangeSample) -> bool:
        if self._reference is None or sample.time_s - self._reference.time_s > WINDOW_S:
            self._reference = sample
        reference = self._reference
        turn_rad = math.remainder(sample.heading_rad - reference.heading_rad, math.tau)
        correction_m = (sample.correction_m - reference.correction_m) * cmath.exp(-1j * sample.heading_rad)
        # The navigation error is fixed in NED, and that of the equilibrium position turns with the tanker. The earlier
        # offset is an unknown mixture of the two, so any change between their predictions is no error.
        turning_error_m = (sample.offset_m - reference.offset_m + correction_m).real
        fixed_error_m = (sample.offset_m - reference.offset_m * cmath.exp(-1j * turn_rad) + correction_m).real
        error_m = 0.0 if turning_error_m * fixed_error_m < 0.0 else min(abs(turning_error_m), abs(fixed_error_m))
        tolerance_m = (
            MARGIN_M
            + TURN_MARGIN_M_PER_RAD * abs(turn_rad)
            + SWING_FRACTION * (reference.swing_m + sample.swing_m)
            + RANGE_FRACTION * max(reference.range_m, sample.range_m)
            + CHANGE_FRACTION * abs(sample.range_m - reference.range_m)
            + VELOCITY_ERROR_MPS * (sample.time_s - reference.time_s)
        )
        is_exceeded = error_m > tolerance_m
        self._exceedance_time_s = min(self._exceedance_time_s, sample.time_s) if is_exceeded else math.inf
        return sample.time_s - self._exceedance_time_s < MAX_EXCEEDANCE_S
