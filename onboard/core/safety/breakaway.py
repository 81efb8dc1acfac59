"""The open-loop breakaway: slow, down and aft from the recent trim, with no sensor at all."""

from __future__ import annotations

import math

from probelink.onboard.core.geometry.frames import GRAVITY_MPS2
from probelink.onboard.core.messages import Command
from probelink.onboard.core.settings import Airframe

AFT_MPS = 2.5
SINK_MPS, SINK_M = 0.8, 3.0
FLOOR_MARGIN_M = 3.0  # a descent ends this far above `limits.min_height_m`
# Open-loop, the aircraft drifts sideways, and a tanker that turns can cross its path. So it descends further.
SEPARATION_SINK_MPS, SEPARATION_M = 1.5, 40.0
OPEN_LOOP_FLOOR_MARGIN_M = 45.0  # three sigma of the height error after 30 s of open-loop flight in light turbulence
AFT_TIME_CONSTANT_S = 12.0
BRAKING_MPS2, BRAKING_S = 2.5, 2.0  # enough to turn the fastest closure into AFT_MPS
OPEN_LOOP_DURATION_S = 16.0  # long enough to open 30 m from contact


def compute_aft_speed_mps(range_m: float) -> float:
    """It grows with the range, for the long breakaway that a fast cruise speed needs."""
    return max(AFT_MPS, range_m / AFT_TIME_CONSTANT_S)


def _compute_sink_mps(elapsed_s: float, floor_clearance_m: float) -> float:
    if elapsed_s < min(SINK_M, floor_clearance_m - FLOOR_MARGIN_M) / SINK_MPS:
        return SINK_MPS
    depth_m = SINK_M + (elapsed_s - SINK_M / SINK_MPS) * SEPARATION_SINK_MPS
    max_depth_m = min(SEPARATION_M, floor_clearance_m - OPEN_LOOP_FLOOR_MARGIN_M)
    return SEPARATION_SINK_MPS if SINK_M <= depth_m < max_depth_m and math.isfinite(floor_clearance_m) else 0.0


def compute_open_loop_command(
    trim: Command, airframe: Airframe, elapsed_s: float, floor_clearance_m: float = math.inf
) -> Command:
    """`floor_clearance_m` is the height above `limits.min_height_m`, as last known; infinite if it is unknown."""
    slowing_mps2 = AFT_MPS / airframe.speed_time_s
    if elapsed_s < BRAKING_S:
        lost_mps_per_mps2 = airframe.speed_time_s * -math.expm1(-BRAKING_S / airframe.speed_time_s)
        slowing_mps2 = min(
            BRAKING_MPS2, max(airframe.airspeed_mps - airframe.min_true_airspeed_mps, AFT_MPS) / lost_mps_per_mps2
        )
    sink_mps = _compute_sink_mps(elapsed_s, floor_clearance_m)
    slowing_mps2 += GRAVITY_MPS2 * sink_mps / airframe.airspeed_mps  # gravity along the path
    return Command(
        trim.roll_rad,
        trim.pitch_rad - sink_mps / airframe.airspeed_mps,
        trim.throttle - slowing_mps2 / airframe.thrust_mps2,
        trim.rudder,
    )
