"""The tracker's model of the tanker, hose and drogue: one small linear system for each track axis.

The hose is a few masses on a taut string, linearised about its drooped shape. One swing mode is not enough: the
tanker's motion takes most of a second to run down the hose, and that delay is what makes the drogue predictable.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from probelink.onboard.common.jit import kernel
from probelink.onboard.core.estimation.hose_parameters import (
    AIRSPEED_MPS,
    BOW_WAVE_N,
    BOW_WAVE_SIGMA_N,
    CONFIGURED_DRAG_N,
    DENSITY_KGM3,
    DRAG_AREA_M2,
    DROGUE_MASS_KG,
    FLUTTER_MPS,
    GUST_NOISE_MPS,
    GUST_SIGMA_MPS,
    GUST_TIME_S,
    HOSE_DIAMETER_M,
    HOSE_MASS_KGPM,
    LENGTH_M,
    MASS_SCALE,
    NORMAL_DRAG_COEFFICIENT,
    SENSED_GUST_GAIN,
    TANKER_ACCELERATION_GAIN_S,
    TANKER_SIGMA_MPS2,
    TANKER_TIME_S,
    TANKER_VELOCITY_GAIN,
    TRAILING_DISTANCE_M,
)
from probelink.onboard.core.geometry.frames import GRAVITY_MPS2

NODE_COUNT = 5
# The state of one axis. The anchor is where the drogue would trail in still air: a point that moves with the tanker.
# Its velocity and the swing's rate both count from the tanker's velocity, so they omit the turning of the hose.
ANCHOR, ANCHOR_VELOCITY, ANCHOR_ACCELERATION = 0, 1, 2
VELOCITY_BIAS = 3  # what the tanker's reports add to its velocity
TURN_ACCELERATION = 4  # the sustained part of the tanker's acceleration; it turns with the track frame
GUST = 5  # beyond the sensed one
BOW_WAVE = 6  # the force on the drogue when the tip is at its rim
FIRST_NODE = 7
SWING = FIRST_NODE + NODE_COUNT - 1  # the last node is the drogue
SWING_RATE = SWING + NODE_COUNT
STATE_COUNT = SWING_RATE + 1

TABLE_STEP_S, TABLE_STEP_COUNT = 0.005, 20
VELOCITY_BIAS_MPS, VELOCITY_BIAS_TIME_CONSTANT_S = 0.06, 5.0
INITIAL_TURN_SIGMA_MPS2 = 0.2
SKIN_FRICTION_COEFFICIENT = 0.007  # of a cylinder in axial flow: 0.005 for a refuelling hose, 0.011 for a thin line
# The sensed gust is high-pass filtered, so GUST takes over the part of it that lasts.
SENSED_GUST_INTEGRAL_PER_S = 0.3
MAX_DROOP_SINE = 0.7
MAX_PHASE_STEP_RAD = 0.2  # of the fastest mode, in the Taylor step of the discretisation
PRIOR_DURATION_S = 10.0  # the prior is the covariance that the process noise builds up in this time


class HoseModel(NamedTuple):
    """Tables over a time step of 0 to TABLE_STEP_COUNT * TABLE_STEP_S, indexed [step, axis, ...].

    The identification rewrites them in place.
    """

    transition: np.ndarray
    noise: np.ndarray  # the covariance that the step adds
    sensed_gust: np.ndarray  # the state that 1 m/s of sensed gust adds
    prior_mean: np.ndarray  # [axis, state]
    prior_covariance: np.ndarray
    trailing_time_s: float  # how long after the tanker the drogue passes a point
    droop_slope: np.ndarray  # shape (1,): how far forward the drogue moves for each metre that it swings down


class LinearSystem(NamedTuple):
    """One axis. In continuous time, rate = matrix @ state + sensed_gust * gust, plus white noise of density `noise`.

    In discrete time the same fields are the transition matrix, the input vector and the covariance of one step.
    """

    matrix: np.ndarray
    sensed_gust: np.ndarray
    noise: np.ndarray
    scratch: np.ndarray  # (2, STATE_COUNT, STATE_COUNT)


def create_linear_system() -> LinearSystem:
    shape = STATE_COUNT, STATE_COUNT
    return LinearSystem(np.zeros(shape), np.zeros(STATE_COUNT), np.zeros(shape), np.zeros((2, *shape)))


@kernel
def compute_bow_wave_fraction(range_m: float, reach_m: float) -> float:
    """The bow wave grows steadily from nothing at its reach to its full strength at the rim."""
    return min(max(1.0 - range_m / reach_m, 0.0), 1.0)


@kernel
def build_system(parameters: np.ndarray, axis: int, system: LinearSystem) -> float:
    """Fill `system` in continuous time, from this axis's row of `create_hose_parameters`. Returns the droop in m."""
    matrix, sensed_gust, noise, _ = system
    for row in range(STATE_COUNT):
        sensed_gust[row] = 0.0
        for column in range(STATE_COUNT):
            matrix[row, column] = 0.0
    droop_m: float = _add_hose_dynamics(parameters, axis, system)
    for row in range(STATE_COUNT):  # white gust noise moves every node together, and flutter each on its own
        for column in range(STATE_COUNT):
            noise[row, column] = matrix[row, GUST] * matrix[column, GUST] * parameters[GUST_NOISE_MPS] ** 2
        noise[row, row] += parameters[FLUTTER_MPS] ** 2 if row > SWING else 0.0
    for state, sigma, time_s in (
        (ANCHOR_ACCELERATION, parameters[TANKER_SIGMA_MPS2], parameters[TANKER_TIME_S]),
        (VELOCITY_BIAS, VELOCITY_BIAS_MPS, VELOCITY_BIAS_TIME_CONSTANT_S),
        (GUST, parameters[GUST_SIGMA_MPS], parameters[GUST_TIME_S]),
    ):
        matrix[state, state], noise[state, state] = -1.0 / time_s, 2.0 * sigma**2 / time_s
    matrix[ANCHOR, ANCHOR_VELOCITY] = matrix[ANCHOR_VELOCITY, ANCHOR_ACCELERATION] = 1.0
    # The tanker meets each gust first, so its motion measures the gust.
    matrix[GUST, ANCHOR_ACCELERATION] = parameters[TANKER_VELOCITY_GAIN]
    sensed_gust[GUST] = parameters[SENSED_GUST_GAIN] * SENSED_GUST_INTEGRAL_PER_S
    if axis < 2:
        matrix[ANCHOR_VELOCITY, TURN_ACCELERATION] = 1.0
    if axis == 1:  # the frame turns at TURN_ACCELERATION / airspeed, which carries what is behind the tanker outward
        matrix[ANCHOR, TURN_ACCELERATION] = -parameters[TRAILING_DISTANCE_M] / parameters[AIRSPEED_MPS]
    return droop_m


@kernel
def _add_hose_dynamics(parameters: np.ndarray, axis: int, system: LinearSystem) -> float:
    """Fill the rows of the nodes, and return the droop. It and the tension are integrated from the drogue forward."""
    matrix, speed_mps, link_m = system.matrix, parameters[AIRSPEED_MPS], parameters[LENGTH_M] / NODE_COUNT
    pressure_pa = 0.5 * parameters[DENSITY_KGM3] * speed_mps**2
    link_kg = parameters[MASS_SCALE] * parameters[HOSE_MASS_KGPM] * link_m
    drogue_kg = parameters[MASS_SCALE] * parameters[DROGUE_MASS_KG]
    drag_n, side_force_n = pressure_pa * parameters[DRAG_AREA_M2], pressure_pa * parameters[HOSE_DIAMETER_M] * link_m
    aft_n, down_n = drag_n, (drogue_kg - link_kg / 2.0) * GRAVITY_MPS2
    aft_tension_n = droop_m = 0.0
    for node in range(NODE_COUNT - 1, -1, -1):
        is_drogue, position, rate = node == NODE_COUNT - 1, FIRST_NODE + node, SWING + 1 + node
        fraction = 0.5 if is_drogue else 1.0
        sine = max(down_n, 0.0) / math.hypot(aft_n, down_n)
        normal_n = side_force_n * parameters[NORMAL_DRAG_COEFFICIENT] * sine**2
        aft_n += normal_n * sine + fraction * side_force_n * math.pi * SKIN_FRICTION_COEFFICIENT
        down_n += link_kg * GRAVITY_MPS2 - normal_n * math.sqrt(1.0 - sine**2)
        tension_n = math.hypot(aft_n, down_n)
        per_kg = 1.0 / (link_kg * fraction + (drogue_kg if is_drogue else 0.0))
        # Drag across the hose is quadratic in the cross flow, so a vertical gust, which adds to that, counts twice.
        cross_n = side_force_n * parameters[NORMAL_DRAG_COEFFICIENT] * fraction * abs(down_n) / tension_n
        cross_n *= 2.0 if axis == 2 else 1.0
        damping_per_s = (cross_n + (drag_n if is_drogue else 0.0)) / speed_mps * per_kg
        slope_n = cross_n if is_drogue else cross_n / 2.0  # the force per unit of a neighbouring link's slope
        matrix[position, rate] = 1.0
        matrix[rate, position] = -(tension_n + (slope_n if is_drogue else aft_tension_n)) / link_m * per_kg
        if node > 0:
            matrix[rate, position - 1] = (tension_n + slope_n) / link_m * per_kg
        if is_drogue:
            matrix[rate, BOW_WAVE] = per_kg * drag_n / parameters[CONFIGURED_DRAG_N]
        else:
            matrix[rate, position + 1] = (aft_tension_n - slope_n) / link_m * per_kg
        matrix[rate, rate], matrix[rate, GUST] = -damping_per_s, damping_per_s
        system.sensed_gust[rate] = parameters[SENSED_GUST_GAIN] * damping_per_s
        if axis > 0:  # along the track, the hose passes the tanker's motion on at once
            matrix[rate, ANCHOR_ACCELERATION] = parameters[TANKER_ACCELERATION_GAIN_S] * damping_per_s - 1.0
        if axis == 1:
            arm_m = parameters[TRAILING_DISTANCE_M] - link_m * (NODE_COUNT - 1 - node)
            matrix[rate, TURN_ACCELERATION], matrix[position, TURN_ACCELERATION] = -1.0, arm_m / speed_mps
        aft_tension_n, droop_m = tension_n, droop_m + link_m * down_n / tension_n
    return droop_m


@kernel
def multiply_matrices(left: np.ndarray, right: np.ndarray, product: np.ndarray) -> None:
    """Plain loops add in a fixed order, which BLAS does not promise, and can skip the zeros of `left`."""
    for row in range(STATE_COUNT):
        for column in range(STATE_COUNT):
            product[row, column] = 0.0
        for inner in range(STATE_COUNT):
            factor = left[row, inner]
            if factor != 0.0:
                for column in range(STATE_COUNT):
                    product[row, column] += factor * right[inner, column]


@kernel
def transform_covariance(transition: np.ndarray, covariance: np.ndarray, result: np.ndarray, work: np.ndarray) -> None:
    """result = transition @ covariance @ transition.T. `result` may be `covariance`."""
    multiply_matrices(transition, covariance, work)
    for row in range(STATE_COUNT):
        for column in range(row):
            work[row, column], work[column, row] = work[column, row], work[row, column]
    multiply_matrices(transition, work, result)


@kernel
def discretise_system(system: LinearSystem, step_s: float) -> None:
    """Convert `system` to discrete time in place, by a third-order Taylor step and repeated doubling."""
    matrix, sensed_gust, noise, scratch = system
    first, second, max_rate_per_s, doubling_count = scratch[0], scratch[1], 0.0, 0
    for node in range(NODE_COUNT):
        rate = SWING + 1 + node
        node_rate_per_s = math.sqrt(2.0 * abs(matrix[rate, FIRST_NODE + node])) + abs(matrix[rate, rate])
        max_rate_per_s = max(max_rate_per_s, node_rate_per_s)
    while step_s * max_rate_per_s > MAX_PHASE_STEP_RAD and doubling_count < 30:
        step_s, doubling_count = step_s / 2.0, doubling_count + 1
    multiply_matrices(matrix, matrix, first)
    multiply_matrices(matrix, first, second)
    for row in range(STATE_COUNT):
        for column in range(STATE_COUNT):
            higher_order = step_s * (first[row, column] / 2.0 + step_s * second[row, column] / 6.0)
            change = step_s * (matrix[row, column] + higher_order)
            matrix[row, column], first[row, column] = change + (row == column), change / 2.0 + (row == column)
            noise[row, column] *= step_s
    transform_covariance(first, noise, noise, second)  # the noise and the input act at the middle of the step
    _transform_input(first, sensed_gust, step_s, 0.0, second[0])
    for _ in range(doubling_count):
        _transform_input(matrix, sensed_gust, 1.0, 1.0, second[0])
        transform_covariance(matrix, noise, first, second)
        multiply_matrices(matrix, matrix, second)
        for row in range(STATE_COUNT):
            for column in range(STATE_COUNT):
                matrix[row, column], noise[row, column] = second[row, column], noise[row, column] + first[row, column]


@kernel
def _transform_input(matrix: np.ndarray, vector: np.ndarray, gain: float, carry: float, work: np.ndarray) -> None:
    """vector = gain * matrix @ vector + carry * vector"""
    for row in range(STATE_COUNT):
        work[row] = vector[row]
    for row in range(STATE_COUNT):
        vector[row] *= carry
        for column in range(STATE_COUNT):
            vector[row] += gain * matrix[row, column] * work[column]


@kernel
def fill_tables(model: HoseModel, parameters: np.ndarray, axis: int, system: LinearSystem) -> None:
    """Rewrite the tables of one axis. Row 0 is constant."""
    sine = min(build_system(parameters, axis, system) / parameters[LENGTH_M], MAX_DROOP_SINE)
    if axis == 2:
        model.droop_slope[0] = sine / math.sqrt(1.0 - sine**2)
    discretise_system(system, TABLE_STEP_S)
    for step in range(TABLE_STEP_COUNT):
        noise, sensed_gust = model.noise[step + 1, axis], model.sensed_gust[step + 1, axis]
        multiply_matrices(system.matrix, model.transition[step, axis], model.transition[step + 1, axis])
        transform_covariance(system.matrix, model.noise[step, axis], noise, system.scratch[0])
        for row in range(STATE_COUNT):
            sensed_gust[row] = system.sensed_gust[row]
            for column in range(STATE_COUNT):
                sensed_gust[row] += system.matrix[row, column] * model.sensed_gust[step, axis, column]
                noise[row, column] += system.noise[row, column]


@kernel
def fill_prior(
    parameters: np.ndarray, axis: int, system: LinearSystem, mean: np.ndarray, covariance: np.ndarray
) -> None:
    """The hose is in its stationary motion, and the anchor is unknown."""
    build_system(parameters, axis, system)
    discretise_system(system, PRIOR_DURATION_S)
    for row in range(STATE_COUNT):
        mean[row] = 0.0
        for column in range(STATE_COUNT):
            covariance[row, column] = system.noise[row, column] if min(row, column) > ANCHOR_VELOCITY else 0.0
    covariance[ANCHOR, ANCHOR], covariance[ANCHOR_VELOCITY, ANCHOR_VELOCITY] = 100.0**2, 1.0**2
    covariance[TURN_ACCELERATION, TURN_ACCELERATION] = INITIAL_TURN_SIGMA_MPS2**2 if axis < 2 else 0.0
    mean[BOW_WAVE], covariance[BOW_WAVE, BOW_WAVE] = parameters[BOW_WAVE_N], parameters[BOW_WAVE_SIGMA_N] ** 2


def create_hose_model(parameters: np.ndarray) -> HoseModel:
    """`parameters` is (3, PARAMETER_COUNT), as from `create_hose_parameters`."""
    shape, system = (TABLE_STEP_COUNT + 1, 3, STATE_COUNT, STATE_COUNT), create_linear_system()
    trailing_time_s = float(parameters[0, TRAILING_DISTANCE_M] / parameters[0, AIRSPEED_MPS])
    model = HoseModel(
        np.zeros(shape),
        np.zeros(shape),
        np.zeros(shape[:3]),
        np.zeros(shape[1:3]),
        np.zeros(shape[1:]),
        trailing_time_s,
        np.zeros(1),
    )
    model.transition[0] = np.eye(STATE_COUNT)
    for axis in range(3):
        fill_tables(model, parameters[axis], axis, system)
        fill_prior(parameters[axis], axis, system, model.prior_mean[axis], model.prior_covariance[axis])
    return model
