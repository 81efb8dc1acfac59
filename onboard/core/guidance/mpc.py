"""Model-predictive guidance: the commands that put the probe tip where the drogue will be.

Each axis is a small least-squares problem in a few control moves held over the next 2.5 s, inside the command
limits. During closure the error at the moment of contact outweighs the rest. Only the first move is applied.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from probelink.onboard.common.jit import kernel
from probelink.onboard.core.estimation.estimate import OwnMotion
from probelink.onboard.core.guidance.airframe_model import AirframeModel
from probelink.onboard.core.guidance.box_qp import solve_box_qp
from probelink.onboard.core.guidance.plant_model import ALONG, LATERAL, VERTICAL, PlantModel, get_command
from probelink.onboard.core.guidance.tip_paths import (
    FREE_RESPONSE,
    PATH_COLUMN_COUNT,
    POSITION,
    RUDDER,
    SAMPLE_COUNT,
    SAMPLE_S,
    VELOCITY,
    compute_path,
)
from probelink.onboard.core.settings import Settings

LATER_MOVE_TIMES_S = (0.08, 0.16, 0.26, 0.4, 0.56, 0.76, 1.0, 1.3, 1.7)  # the first two start now and at the next tick
MOVE_COUNT = len(LATER_MOVE_TIMES_S) + 2
THRUST_MOVE_S = 0.8  # cost of a change of thrust, in m/s of speed error per m/s2
# A plan that outruns a rate limit is flown late, and the aircraft oscillates. So an input's move weight is multiplied
# by a penalty, which rises in each tick with such a plan and otherwise decays.
RATE_PENALTY_GROWTH, RATE_PENALTY_DECAY, MAX_RATE_PENALTY = 1.3, 0.97, 300.0

POSITION_WEIGHT, CONTACT_WEIGHT, SPEED_WEIGHT, CONTACT_WIDTH = range(4)  # columns of Mpc.axis_weights
MOVE_WEIGHT, SIZE_WEIGHT, MIN_INPUT, MAX_INPUT, MAX_RATE, RATE_PENALTY = range(6)  # columns of Mpc.inputs


class Mpc(NamedTuple):
    axis_weights: np.ndarray
    inputs: np.ndarray
    # (axis, SAMPLE_COUNT, PATH_COLUMN_COUNT, 2 * MOVE_COUNT): what a unit of each move adds to the path.
    # The second half is the rudder's, on the lateral axis.
    response_matrices: np.ndarray
    move_times_s: np.ndarray
    move_rate_weights: np.ndarray  # per move: a move made in less time costs more
    reference: np.ndarray  # (axis, SAMPLE_COUNT, 2): the path to fly, which the caller fills
    paths: np.ndarray  # (axis, SAMPLE_COUNT, PATH_COLUMN_COUNT): the last plan


def create_mpc(settings: Settings) -> Mpc:
    """The caller must then call `update_response_matrix` for each axis."""
    gains, limits, airframe = settings.guidance.predictive, settings.limits, settings.airframe
    axis_weights = [
        (0.0, 1.0, 1.0),
        (0.0, *gains.contact_weight),
        np.square((1.0, *gains.speed_weight_s)),
        (1.0, *gains.contact_width_s),
    ]
    roll_rad = math.radians(limits.roll_deg)
    inputs = [
        np.square((THRUST_MOVE_S * airframe.thrust_mps2, *np.degrees(gains.move_m_per_deg), gains.rudder_move_m)),
        (0.0, 0.0, 0.0, gains.rudder_size_m**2),
        (limits.throttle_min, -roll_rad, math.radians(limits.pitch_min_deg), -limits.rudder),
        (limits.throttle_max, roll_rad, math.radians(limits.pitch_max_deg), limits.rudder),
        (math.inf, *np.radians((limits.roll_rate_degps, limits.pitch_rate_degps)), limits.rudder_rate_per_s),
        np.ones(RUDDER + 1),
    ]
    tick_s = 1.0 / settings.control.rate_hz
    move_times_s = np.array((0.0, tick_s, *LATER_MOVE_TIMES_S))
    return Mpc(
        np.array(axis_weights).T.copy(),
        np.array(inputs).T.copy(),
        np.zeros((3, SAMPLE_COUNT, PATH_COLUMN_COUNT, 2 * MOVE_COUNT)),
        move_times_s,
        SAMPLE_S / np.diff(move_times_s, prepend=-tick_s),
        np.zeros((3, SAMPLE_COUNT, 2)),
        np.zeros((3, SAMPLE_COUNT, PATH_COLUMN_COUNT)),
    )


@kernel
def update_response_matrix(mpc: Mpc, plant: PlantModel, airframe: AirframeModel, motion: OwnMotion, axis: int) -> None:
    """Recompute one axis of `mpc.response_matrices` from the models. A move lasts until the next begins."""
    paths, matrix = np.zeros((MOVE_COUNT, SAMPLE_COUNT, PATH_COLUMN_COUNT)), mpc.response_matrices[axis]
    for move in range(2 * MOVE_COUNT if axis == LATERAL else MOVE_COUNT):
        step_input, step = axis if move < MOVE_COUNT else RUDDER, move % MOVE_COUNT
        source, delay_count = _find_shifted_move(mpc.move_times_s, step)
        if source == step:
            compute_path(airframe, plant, motion, 0.0, axis, step_input, mpc.move_times_s[step], mpc.paths, paths[step])
        for sample in range(SAMPLE_COUNT):
            for column in range(PATH_COLUMN_COUNT):
                response = paths[source, sample - delay_count, column] if sample >= delay_count else 0.0
                matrix[sample, column, move] = response
                if step > 0:
                    matrix[sample, column, move - 1] -= response


@kernel
def _find_shifted_move(move_times_s: np.ndarray, move: int) -> tuple[int, int]:
    """The first move that starts a whole number of samples earlier, and so has the same response; and that number."""
    for source in range(move):
        sample_count = (move_times_s[move] - move_times_s[source]) / SAMPLE_S
        if abs(sample_count - round(sample_count)) < 1e-6:
            return source, round(sample_count)
    return move, 0


@kernel
def solve_mpc(
    mpc: Mpc,
    plant: PlantModel,
    airframe: AirframeModel,
    motion: OwnMotion,
    contact_s: float,
    move_weight_scale: float,
    has_rudder: bool,
    now_s: float,
) -> tuple[tuple[float, float, float, float], float]:
    """Follow `mpc.reference`. Returns (throttle, roll, pitch, rudder), and the miss at `contact_s`, or 0 without one.

    Paths count from the tip at `motion.time_s`, in track axes.
    """
    paths, commands = mpc.paths, np.zeros(RUDDER + 1)
    for axis in range(3):
        commands[axis] = get_command(plant.commands, math.inf, axis)
    commands[RUDDER] = get_command(airframe.rudder_commands, math.inf, 0)
    # In this order, because the lateral plan moves the tip vertically, and a climb costs speed.
    for axis in (LATERAL, VERTICAL, ALONG):
        compute_path(airframe, plant, motion, now_s, axis, np.int64(FREE_RESPONSE), 0.0, paths, paths[axis])
        move_count = 2 * MOVE_COUNT if axis == LATERAL and has_rudder else MOVE_COUNT
        _solve_axis(mpc, axis, move_count, commands, contact_s, 1.0 if axis == ALONG else move_weight_scale)

    miss_m = 0.0
    if contact_s < SAMPLE_COUNT * SAMPLE_S:
        sample = max(round(contact_s / SAMPLE_S) - 1, 0)
        right_m = mpc.reference[LATERAL, sample, POSITION] - paths[LATERAL, sample, POSITION]
        miss_m = math.hypot(right_m, mpc.reference[VERTICAL, sample, POSITION] - paths[VERTICAL, sample, POSITION])
    return (commands[ALONG], commands[LATERAL], commands[VERTICAL], commands[RUDDER]), miss_m


@kernel
def _solve_axis(
    mpc: Mpc, axis: int, move_count: int, commands: np.ndarray, contact_s: float, move_weight_scale: float
) -> None:
    """Replace this axis's last `commands` with the best next ones, and turn its free response into the planned path."""
    weights, responses, path = mpc.axis_weights[axis], mpc.response_matrices[axis], mpc.paths[axis]
    hessian, gradient = np.zeros((move_count, move_count)), np.zeros(move_count)
    for sample in range(SAMPLE_COUNT):
        contact_fraction = max(1.0 - abs((sample + 1) * SAMPLE_S - contact_s) / weights[CONTACT_WIDTH], 0.0)
        for column in (POSITION, VELOCITY):
            weight = weights[POSITION_WEIGHT] + weights[CONTACT_WEIGHT] * contact_fraction
            weight = weight if column == POSITION else weights[SPEED_WEIGHT]
            error = mpc.reference[axis, sample, column] - path[sample, column]
            for move in range(move_count):
                weighted_response = weight * responses[sample, column, move]
                if weighted_response != 0.0:
                    gradient[move] += weighted_response * error
                    for other in range(move_count):
                        hessian[move, other] += weighted_response * responses[sample, column, other]
    min_changes, max_changes = np.empty(move_count), np.empty(move_count)
    for move in range(move_count):
        index, step = axis if move < MOVE_COUNT else RUDDER, move % MOVE_COUNT
        weight = (
            mpc.inputs[index, MOVE_WEIGHT]
            * mpc.inputs[index, RATE_PENALTY]
            * move_weight_scale**2
            * mpc.move_rate_weights[step]
        )
        end_s = mpc.move_times_s[step + 1] if step + 1 < MOVE_COUNT else SAMPLE_COUNT * SAMPLE_S
        size_weight = (
            mpc.inputs[index, SIZE_WEIGHT] * move_weight_scale**2 * (end_s - mpc.move_times_s[step]) / SAMPLE_S
        )
        hessian[move, move] += weight + size_weight
        gradient[move] -= size_weight * commands[index]
        if step > 0:
            hessian[move - 1, move - 1] += weight
            hessian[move, move - 1] -= weight
            hessian[move - 1, move] -= weight
        min_changes[move] = mpc.inputs[index, MIN_INPUT] - commands[index]
        max_changes[move] = mpc.inputs[index, MAX_INPUT] - commands[index]

    changes = solve_box_qp(hessian, gradient, min_changes, max_changes)
    for sample in range(SAMPLE_COUNT):
        for column in range(PATH_COLUMN_COUNT if axis == LATERAL else VELOCITY + 1):
            for move in range(move_count):
                path[sample, column] += responses[sample, column, move] * changes[move]
    for move in range(0, move_count, MOVE_COUNT):
        index = RUDDER if move else axis
        commands[index] += changes[move]
        _update_rate_penalty(mpc, index, changes[move : move + MOVE_COUNT])


@kernel
def _update_rate_penalty(mpc: Mpc, index: int, changes: np.ndarray) -> None:
    """The first two moves are too short to matter, so the third counts from the last command."""
    factor = RATE_PENALTY_DECAY
    for move in range(2, MOVE_COUNT):
        change = changes[move] - (changes[move - 1] if move > 2 else 0.0)
        interval_s = mpc.move_times_s[move] - (mpc.move_times_s[move - 1] if move > 2 else -mpc.move_times_s[1])
        if abs(change) > mpc.inputs[index, MAX_RATE] * interval_s:
            factor = RATE_PENALTY_GROWTH
    mpc.inputs[index, RATE_PENALTY] = min(max(mpc.inputs[index, RATE_PENALTY] * factor, 1.0), MAX_RATE_PENALTY)
