"""A Kalman filter of the drogue's motion that takes each measurement at its true time, in any order.

It keeps its state after each recent measurement; a late one is slotted in, and those after it are applied again.
A mean is (3, STATE_COUNT): one hose model for each axis of the track frame of that moment, from odometry's origin.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from probelink.onboard.common.jit import kernel
from probelink.onboard.core.estimation.gust_estimator import GustEstimator, compute_mean_gust, create_gust_estimator
from probelink.onboard.core.estimation.hose_model import (
    ANCHOR,
    ANCHOR_VELOCITY,
    BOW_WAVE,
    FIRST_NODE,
    NODE_COUNT,
    STATE_COUNT,
    SWING,
    TABLE_STEP_COUNT,
    TABLE_STEP_S,
    TURN_ACCELERATION,
    VELOCITY_BIAS,
    HoseModel,
    create_hose_model,
    transform_covariance,
)
from probelink.onboard.core.estimation.hose_parameters import create_hose_parameters
from probelink.onboard.core.geometry.frames import Vector, add_scaled, store_vector
from probelink.onboard.core.settings import Settings

# Columns of a buffered measurement: four numbers, three vectors in the track frame of its heading, and a flag.
TIME, HEADING, BOW_WAVE_FRACTION, FROM_TANKER = range(4)
VALUE, VARIANCE, TURN_VARIANCE, IS_ACCEPTED = range(4, 14, 3)
COLUMN_COUNT = IS_ACCEPTED + 1

BUFFER_LENGTH = 32  # most of a second
CONTACT_DISPLACEMENT_SIGMA_M = 0.6
# NIS thresholds. They are wide, because the air may be rougher than the model was tuned for.
CAMERA_GATE, TANKER_GATE = 50.0, 400.0


class KalmanFilter(NamedTuple):
    model: HoseModel
    gust_estimator: GustEstimator
    buffer: np.ndarray  # a ring of measurements in time order
    states: np.ndarray  # after each of them
    covariances: np.ndarray
    sample_count: np.ndarray  # shape (1,): measurements since the last restart
    nis: np.ndarray  # shape (1,): the normalised innovation squared (NIS) of the last measurement
    predicted_position_m: np.ndarray  # (1, 3): the predicted drogue position for the last measurement


class Measurement(NamedTuple):
    """The drogue's position from the camera, or the tanker's velocity from its report. Vectors are in track axes."""

    time_s: float
    heading_rad: float
    bow_wave_fraction: float
    from_tanker: float
    value: Vector
    variance: Vector
    turn_variance_m2ps4: Vector  # process noise of TURN_ACCELERATION, added just before this measurement


def create_kalman_filter(settings: Settings) -> KalmanFilter:
    return KalmanFilter(
        create_hose_model(create_hose_parameters(settings)),
        create_gust_estimator(settings.airframe),
        np.zeros((BUFFER_LENGTH, COLUMN_COUNT)),
        np.zeros((BUFFER_LENGTH, 3, STATE_COUNT)),
        np.zeros((BUFFER_LENGTH, 3, STATE_COUNT, STATE_COUNT)),
        np.zeros(1, np.int64),
        np.zeros(1),
        np.zeros((1, 3)),
    )


def inflate_hose_covariance(tracker: KalmanFilter) -> None:
    """For when the probe may have pushed the drogue, which the model knows nothing of."""
    hose = np.arange(FIRST_NODE, STATE_COUNT)
    tracker.covariances[:, :, hose, hose] += CONTACT_DISPLACEMENT_SIGMA_M**2


@kernel
def copy_array(target: np.ndarray, source: np.ndarray) -> None:
    """Slice assignment takes numba seconds to compile."""
    flat_target, flat_source = target.reshape(-1), source.reshape(-1)
    for index in range(len(flat_target)):
        flat_target[index] = flat_source[index]


@kernel
def restart_filter(
    tracker: KalmanFilter,
    time_s: float,
    heading_rad: float,
    position_track_m: Vector,
    velocity_track_mps: Vector,
    turn_mps2: float,
) -> None:
    """Reset to the prior, with the anchor at this position and velocity, and a rightward turn of `turn_mps2`."""
    tracker.sample_count[0], tracker.buffer[0, TIME], tracker.buffer[0, HEADING] = 1, time_s, heading_rad
    tracker.buffer[0, IS_ACCEPTED] = 0.0
    copy_array(tracker.states[0], tracker.model.prior_mean)
    copy_array(tracker.covariances[0], tracker.model.prior_covariance)
    for axis in range(3):
        tracker.states[0, axis, ANCHOR] = position_track_m[axis]
        tracker.states[0, axis, ANCHOR_VELOCITY] = velocity_track_mps[axis]
    tracker.states[0, 1, TURN_ACCELERATION] = turn_mps2
    for state in range(SWING + 1, STATE_COUNT):
        tracker.states[0, 1, state] = -turn_mps2 * tracker.model.trailing_time_s


@kernel
def fuse_measurement(tracker: KalmanFilter, measurement: Measurement) -> bool:
    """False for an outlier, and for a measurement older than the buffer."""
    buffer, end, tracker.nis[0] = tracker.buffer, tracker.sample_count[0], 0.0
    oldest, position_index = max(end - BUFFER_LENGTH + 1, 0), end
    while position_index > oldest and buffer[(position_index - 1) % BUFFER_LENGTH, TIME] > measurement.time_s:
        position_index -= 1
    if position_index == oldest:
        return False
    for index in range(end, position_index, -1):
        copy_array(buffer[index % BUFFER_LENGTH], buffer[(index - 1) % BUFFER_LENGTH])
    values = measurement[:4] + measurement[4] + measurement[5] + measurement[6]
    for column in range(IS_ACCEPTED):
        buffer[position_index % BUFFER_LENGTH, column] = values[column]
    tracker.sample_count[0] += 1

    for index in range(position_index, end + 1):
        previous, slot = (index - 1) % BUFFER_LENGTH, index % BUFFER_LENGTH
        mean, covariance, entry = tracker.states[slot], tracker.covariances[slot], buffer[slot]
        copy_array(covariance, tracker.covariances[previous])
        predict_state(tracker, previous, mean, entry[TIME], entry[HEADING], entry[BOW_WAVE_FRACTION])
        _predict_covariance(tracker.model, covariance, entry[TIME] - buffer[previous, TIME], entry[BOW_WAVE_FRACTION])
        for axis in range(3):
            covariance[axis, TURN_ACCELERATION, TURN_ACCELERATION] += entry[TURN_VARIANCE + axis]
        expected_m = add_scaled(get_state_vector(mean, ANCHOR), compute_swing_vector(tracker.model, mean, SWING), 1.0)
        nis = _update_state(mean, covariance, entry, tracker.model.droop_slope[0])
        entry[IS_ACCEPTED] = _is_within_gate(nis, entry[FROM_TANKER])
        if index == position_index:
            tracker.nis[0] = nis
            store_vector(tracker.predicted_position_m, 0, expected_m)
    return _is_within_gate(tracker.nis[0], measurement.from_tanker)


@kernel
def _is_within_gate(nis: float, from_tanker: float) -> bool:
    return nis < (TANKER_GATE if from_tanker else CAMERA_GATE)


@kernel
def get_newest_index(tracker: KalmanFilter) -> int:
    return (tracker.sample_count[0] - 1) % BUFFER_LENGTH


@kernel
def _locate_table_row(gap_s: float) -> tuple[int, int, float]:
    """A gap as a number of equal steps, each lying this fraction of the way from one table row to the next."""
    steps = math.ceil(gap_s / (TABLE_STEP_COUNT * TABLE_STEP_S) - 1e-9)
    position_index = gap_s / max(steps, 1) / TABLE_STEP_S
    row = max(min(int(position_index), TABLE_STEP_COUNT - 1), 0)
    return steps, row, position_index - row


@kernel(inline="always")
def _add_table_product(
    model: HoseModel, row: int, axis: int, previous: np.ndarray, sensed_mps: float, weight: float, mean: np.ndarray
) -> None:
    """The states before FIRST_NODE do not depend on the nodes."""
    transition = model.transition
    for state in range(STATE_COUNT):
        total = model.sensed_gust[row, axis, state] * sensed_mps
        for other in range(FIRST_NODE):
            total += transition[row, axis, state, other] * previous[other]
        if state >= FIRST_NODE:
            positions = rates = 0.0  # separate sums run in parallel in the processor
            for other in range(FIRST_NODE, SWING + 1):
                positions += transition[row, axis, state, other] * previous[other]
                rates += transition[row, axis, state, other + NODE_COUNT] * previous[other + NODE_COUNT]
            total += positions + rates
        mean[axis, state] += weight * total


@kernel
def advance_state(
    model: HoseModel, mean: np.ndarray, gap_s: float, bow_wave_fraction: float, sensed_mps: Vector
) -> None:
    """Predict a mean in place."""
    steps, row, fraction = _locate_table_row(gap_s)
    previous = np.empty(STATE_COUNT)
    for axis in range(3):
        for _ in range(steps):
            bow_n = mean[axis, BOW_WAVE]
            for state in range(STATE_COUNT):
                previous[state], mean[axis, state] = mean[axis, state], 0.0
            previous[BOW_WAVE] *= bow_wave_fraction
            for table_row, weight in ((row, 1.0 - fraction), (row + 1, fraction)):
                if abs(weight) > 1e-9:
                    _add_table_product(model, table_row, axis, previous, sensed_mps[axis], weight, mean)
            mean[axis, BOW_WAVE] = bow_n


@kernel
def predict_state(
    tracker: KalmanFilter, slot: int, mean: np.ndarray, time_s: float, heading_rad: float, bow_wave_fraction: float
) -> None:
    """Fill `mean` for this time and heading, from the state in a slot of the buffer."""
    copy_array(mean, tracker.states[slot])
    start_s, turn_rad = tracker.buffer[slot, TIME], heading_rad - tracker.buffer[slot, HEADING]
    sine, cosine = math.sin(turn_rad), math.cos(turn_rad)
    for state in range(ANCHOR, VELOCITY_BIAS + 1):  # these are fixed in NED; the rest turns with the frame
        along, right = mean[0, state], mean[1, state]
        mean[0, state], mean[1, state] = cosine * along + sine * right, cosine * right - sine * along
    advance_state(
        tracker.model,
        mean,
        time_s - start_s,
        bow_wave_fraction,
        compute_mean_gust(tracker.gust_estimator, start_s, time_s),
    )


@kernel
def _predict_covariance(model: HoseModel, covariances: np.ndarray, gap_s: float, bow_wave_fraction: float) -> None:
    steps, row, fraction = _locate_table_row(gap_s)
    transition, work = np.empty((STATE_COUNT, STATE_COUNT)), np.empty((STATE_COUNT, STATE_COUNT))
    for axis in range(3):
        covariance, lower, upper = covariances[axis], model.transition[row, axis], model.transition[row + 1, axis]
        for state in range(STATE_COUNT):
            for other in range(STATE_COUNT):
                transition[state, other] = lower[state, other] + fraction * (upper[state, other] - lower[state, other])
            transition[state, BOW_WAVE] *= 1.0 if state == BOW_WAVE else bow_wave_fraction
        lower, upper = model.noise[row, axis], model.noise[row + 1, axis]
        for _ in range(steps):
            transform_covariance(transition, covariance, covariance, work)
            for state in range(STATE_COUNT):
                for other in range(STATE_COUNT):
                    covariance[state, other] += (1.0 - fraction) * lower[state, other] + fraction * upper[state, other]


@kernel
def compute_sum_variance(covariance: np.ndarray, first: int, second: int) -> float:
    return covariance[first, first] + 2.0 * covariance[first, second] + covariance[second, second]


@kernel
def _update_state(states: np.ndarray, covariances: np.ndarray, entry: np.ndarray, droop_slope: float) -> float:
    """Sequential scalar update. Returns the NIS. Each observation is the sum of two states, on each axis.

    Along the track, the camera also sees `droop_slope` times the vertical swing, which is taken as known.
    """
    droop_slope = 0.0 if entry[FROM_TANKER] else droop_slope
    first, second = (ANCHOR_VELOCITY, VELOCITY_BIAS) if entry[FROM_TANKER] else (ANCHOR, SWING)
    nis = 0.0
    for axis in range(3):
        innovation = entry[VALUE + axis] - states[axis, first] - states[axis, second]
        variance = compute_sum_variance(covariances[axis], first, second) + entry[VARIANCE + axis]
        if axis == 0:
            innovation -= droop_slope * states[2, SWING]
            variance += droop_slope**2 * compute_sum_variance(covariances[2], first, second)
        nis += innovation**2 / abs(variance)
    if not _is_within_gate(nis, entry[FROM_TANKER]):
        return nis
    cross_covariance = np.empty(STATE_COUNT)
    for axis in range(2, -1, -1):
        mean, covariance = states[axis], covariances[axis]
        innovation = entry[VALUE + axis] - mean[first] - mean[second] - (axis == 0) * droop_slope * states[2, SWING]
        inverse_variance = 1.0 / (compute_sum_variance(covariance, first, second) + entry[VARIANCE + axis])
        for state in range(STATE_COUNT):
            cross_covariance[state] = covariance[state, first] + covariance[state, second]
        for state in range(STATE_COUNT):
            mean[state] += cross_covariance[state] * innovation * inverse_variance
            for other in range(state + 1):
                covariance[state, other] -= cross_covariance[state] * cross_covariance[other] * inverse_variance
                covariance[other, state] = covariance[state, other]
    return nis


@kernel
def get_state_vector(mean: np.ndarray, state: int) -> Vector:
    return mean[0, state], mean[1, state], mean[2, state]


@kernel
def compute_swing_vector(model: HoseModel, mean: np.ndarray, state: int) -> Vector:
    """The drogue's displacement (SWING) or its rate (SWING_RATE). A drooping hose swings forward as it swings down."""
    return mean[0, state] + model.droop_slope[0] * mean[2, state], mean[1, state], mean[2, state]
