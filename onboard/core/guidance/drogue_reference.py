"""The MPC's reference while the camera is locked: the drogue's predicted path, and a speed schedule along the track."""

from __future__ import annotations

import math

import numpy as np

from probelink.onboard.common.jit import kernel
from probelink.onboard.core.estimation.estimate import OwnMotion
from probelink.onboard.core.estimation.hose_model import (
    ANCHOR,
    ANCHOR_VELOCITY,
    SWING,
    SWING_RATE,
    TURN_ACCELERATION,
    HoseModel,
    compute_bow_wave_fraction,
)
from probelink.onboard.core.estimation.kalman_filter import advance_state, compute_swing_vector, get_state_vector
from probelink.onboard.core.geometry.frames import Vector, add_scaled, scale_vector
from probelink.onboard.core.guidance.plant_model import ALONG, LATERAL, VERTICAL
from probelink.onboard.core.guidance.target import GuidanceTarget
from probelink.onboard.core.guidance.tip_paths import POSITION, SAMPLE_COUNT, SAMPLE_S, VELOCITY

RANGE_GAIN_PER_S = 1.3
BRAKING_MPS2 = 1.0
ACCELERATION_MPS2 = 0.4  # gently, since the autopilot keeps the last throttle if the link fails
SPEED_LAG_S = 0.6
SWING_FOLLOWING_FRACTION = 0.5  # of the drogue's forward speed, in closure; more disturbs the pitch axis
# A large offset is closed at this speed, which grows with the range, and only the last part of it all at once.
CROSS_TRACK_SPEEDS_MPS, CROSS_TRACK_SPEED_PER_S, CROSS_TRACK_LINEAR_RANGE_M = (0.8, 1.5), 0.1, 0.6


@kernel
def build_drogue_reference(
    reference: np.ndarray,
    hose_model: HoseModel,
    state_now: np.ndarray,
    target: GuidanceTarget,
    motion: OwnMotion,
    offset_track_m: Vector,
    range_rate_mps: float,
    bow_wave_reach_m: float,
    gust_time_s: float,
    tip_forward_m: float,
    predict_drogue: bool,
) -> float:
    """Fill `reference` (axis, SAMPLE_COUNT, 2), in the present track axes. Returns the time to contact, or infinity."""
    state = state_now.copy()
    swing_now_m = compute_swing_vector(hose_model, state, SWING)
    line_m = (0.0, target.right_of_anchor_m, target.below_anchor_m)
    error_m = offset_track_m
    if not target.follows_drogue:
        error_m = add_scaled(add_scaled(offset_track_m, swing_now_m, -1.0), line_m, 1.0)
    # `closure_mps` is relative to the anchor, and `swing_mps` is the drogue's forward speed relative to that.
    swing_mps = compute_swing_vector(hose_model, state, SWING_RATE)[0]
    range_m, closure_mps, contact_s = offset_track_m[0], swing_mps - range_rate_mps, math.inf
    cross_track_mps = min(max(CROSS_TRACK_SPEED_PER_S * range_m, CROSS_TRACK_SPEEDS_MPS[0]), CROSS_TRACK_SPEEDS_MPS[1])
    turn_mps2 = state[LATERAL, TURN_ACCELERATION]
    turn_rate_radps = turn_mps2 / max(motion.velocity_track_mps[0] - motion.wind_track_mps[0], 1.0)
    gust_mps, gust_decay = motion.gust_track_mps, math.exp(-SAMPLE_S / gust_time_s)
    for sample in range(SAMPLE_COUNT):
        remaining_m = abs(range_m - target.range_m)
        speed_mps = min(target.speed_mps, RANGE_GAIN_PER_S * remaining_m, math.sqrt(2.0 * BRAKING_MPS2 * remaining_m))
        speed_mps = math.copysign(speed_mps, range_m - target.range_m)
        speed_mps = min(speed_mps, max(-range_rate_mps, 0.0) + ACCELERATION_MPS2 * (sample * SAMPLE_S + SPEED_LAG_S))
        is_closing = (target.range_m < 0.0 or target.coasting) and target.follows_drogue
        bow_wave_fraction = compute_bow_wave_fraction(range_m - closure_mps * SAMPLE_S / 2.0, bow_wave_reach_m)
        advance_state(hose_model, state, SAMPLE_S, bow_wave_fraction, gust_mps)
        previous_swing_mps = swing_mps
        if predict_drogue:
            swing_mps = compute_swing_vector(hose_model, state, SWING_RATE)[0]
        if is_closing:
            speed_mps += SWING_FOLLOWING_FRACTION * swing_mps
        if not target.coasting:
            closure_mps += (speed_mps - closure_mps) * SAMPLE_S / SPEED_LAG_S
        advance_m = (closure_mps - (previous_swing_mps + swing_mps) / 2.0) * SAMPLE_S
        if is_closing and 0.0 < range_m <= advance_m:
            contact_s = (sample + range_m / advance_m) * SAMPLE_S
        range_m -= advance_m
        gust_mps = scale_vector(gust_mps, gust_decay)

        position_m = add_scaled(get_state_vector(state, ANCHOR), motion.tip_track_m, -1.0)
        velocity_mps = get_state_vector(state, ANCHOR_VELOCITY)
        if target.follows_drogue and predict_drogue:
            position_m = add_scaled(position_m, get_state_vector(state, SWING), 1.0)
            velocity_mps = add_scaled(velocity_mps, get_state_vector(state, SWING_RATE), 1.0)
        else:
            position_m = add_scaled(position_m, swing_now_m if target.follows_drogue else line_m, 1.0)
            velocity_mps = add_scaled(velocity_mps, (0.0, turn_mps2, 0.0), -hose_model.trailing_time_s)
        reference[ALONG, sample, VELOCITY] = state[ALONG, ANCHOR_VELOCITY] + speed_mps
        for axis in (LATERAL, VERTICAL):
            deferred_error_m = abs(error_m[axis]) - CROSS_TRACK_LINEAR_RANGE_M - cross_track_mps * sample * SAMPLE_S
            reference[axis, sample, POSITION] = position_m[axis] - math.copysign(
                max(deferred_error_m, 0.0), error_m[axis]
            )
            reference[axis, sample, VELOCITY] = velocity_mps[axis]
        # The line behind the drogue turns with the formation. The velocity is that of the centre of mass.
        elapsed_s = (sample + 1) * SAMPLE_S
        # The tanker is further round the turn, so part of its acceleration points aft, but it does not slow.
        tanker_lead_mps = turn_mps2 * hose_model.trailing_time_s + turn_rate_radps * (range_m + tip_forward_m)
        reference[ALONG, sample, VELOCITY] += turn_rate_radps * tanker_lead_mps * elapsed_s
        reference[LATERAL, sample, POSITION] -= turn_rate_radps * range_m * elapsed_s
        reference[LATERAL, sample, VELOCITY] -= turn_rate_radps * (range_m + tip_forward_m - closure_mps * elapsed_s)
    return contact_s
