"""The aircraft's response to commands, and a disturbance observer.

Each track axis has one input: throttle, roll and pitch. After a delay the input passes a second-order lag, and

    acceleration = gain * lagged input - drag * (velocity - wind) + disturbance

That gives the speed along the track, and the trim. Across the track, the MPC predicts with `airframe_model`.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from probelink.onboard.common.jit import kernel
from probelink.onboard.core.estimation.estimate import OwnMotion
from probelink.onboard.core.estimation.odometry import (
    VALUE,
    History,
    create_history,
    find_slot_before,
)
from probelink.onboard.core.geometry.frames import GRAVITY_MPS2, Vector, add_scaled, load_vector
from probelink.onboard.core.settings import Settings

ALONG, LATERAL, VERTICAL = range(3)
# Columns of PlantModel.model and PlantModel.state; each has a row per axis. Only ALONG uses STEADY_DISTURBANCE.
DELAY, FREQUENCY, DAMPING, GAIN, DRAG, GUST_FILTER = range(6)
LAGGED, LAGGED_RATE, INPUT_BIAS, DISTURBANCE, STEADY_DISTURBANCE, MEAN_INPUT, WIND = range(7)

SUBSTEP_S = 0.02
AIRSPEED_RATIO_LIMITS = (0.6, 1.5)
MAX_MEAN_INPUT = math.radians(45.0)  # the pilot may fly any bank before an engagement
INPUT_BIAS_TIME_CONSTANTS_S = (1.5, 8.0, 4.0)  # a shorter one would take gusts for a bias
MEAN_TIME_CONSTANT_S = 1.5
ALONG_GUST_FILTER_S, ALONG_GUST_TIME_S, ALONG_STEADY_TIME_S = 0.3, 10.0, 8.0


class PlantModel(NamedTuple):
    model: np.ndarray
    state: np.ndarray
    commands: History  # (throttle, roll, pitch) as the autopilot was given them


def create_plant_model(settings: Settings) -> PlantModel:
    airframe, gains = settings.airframe, settings.guidance.predictive
    lags = [
        (lag.delay_s, lag.frequency_radps, lag.damping_ratio)
        for lag in (airframe.throttle, airframe.roll, airframe.pitch)
    ]
    model = np.column_stack(
        [
            lags,
            (
                airframe.thrust_mps2,
                GRAVITY_MPS2,
                -airframe.airspeed_mps / airframe.climb_time_s,
            ),
            (1.0 / airframe.speed_time_s, 0.0, 1.0 / airframe.climb_time_s),
            (ALONG_GUST_FILTER_S, *gains.gust_filter_s),
        ]
    )
    return PlantModel(model, np.zeros((3, WIND + 1)), create_history())


@kernel
def step_lag(
    frequency_radps: float, damping_ratio: float, step_s: float, demand: float, value: float, rate: float
) -> tuple[float, float]:
    """One step of a second-order lag, by the trapezoidal rule."""
    phase_step = frequency_radps * step_s
    damping_fraction = damping_ratio * phase_step + phase_step**2 / 4.0
    new_rate = (rate * (1.0 - damping_fraction) + frequency_radps * phase_step * (demand - value)) / (
        1.0 + damping_fraction
    )
    return value + step_s * (rate + new_rate) / 2.0, new_rate


@kernel
def get_command(commands: History, time_s: float, component: int) -> float:
    return commands.samples[find_slot_before(commands, time_s), VALUE, component]


@kernel
def update_disturbance_observer(
    plant: PlantModel, motion: OwnMotion, previous_time_s: float, is_mode_confirmed: bool, couplings: Vector
) -> None:
    """`couplings` add to the commands. Until the autopilot applies ours, the actuator states follow the aircraft."""
    model, state, gap_s = plant.model, plant.state, motion.time_s - previous_time_s
    (roll_rad, pitch_rad, _), (roll_radps, pitch_radps, _) = motion.attitude_rad, motion.euler_rates_radps
    velocity_mps, acceleration_mps2 = motion.velocity_track_mps, motion.acceleration_track_mps2
    for axis in range(3):
        if is_mode_confirmed and gap_s < 1.0:
            steps = math.ceil(gap_s / SUBSTEP_S * 2.0)
            for step in range(steps):
                delayed_s = previous_time_s + (step + 0.5) * gap_s / steps - model[axis, DELAY]
                demand = get_command(plant.commands, delayed_s, axis) + couplings[axis]
                state[axis, LAGGED], state[axis, LAGGED_RATE] = step_lag(
                    model[axis, FREQUENCY],
                    model[axis, DAMPING],
                    gap_s / steps,
                    demand,
                    state[axis, LAGGED],
                    state[axis, LAGGED_RATE],
                )
        else:
            throttle = get_command(plant.commands, math.inf, ALONG)
            state[axis, LAGGED] = (throttle, roll_rad, pitch_rad)[axis]
            state[axis, LAGGED_RATE] = (0.0, roll_radps, pitch_radps)[axis]
        state[axis, WIND] = motion.wind_track_mps[axis]
        actual = (state[axis, LAGGED], roll_rad, pitch_rad)[axis]
        state[axis, INPUT_BIAS] += (actual - state[axis, LAGGED] - state[axis, INPUT_BIAS]) * _compute_filter_gain(
            gap_s, INPUT_BIAS_TIME_CONSTANTS_S[axis]
        )

        disturbance_mps2 = (
            acceleration_mps2[axis]
            - model[axis, GAIN] * (actual - couplings[axis])
            + model[axis, DRAG] * (velocity_mps[axis] - state[axis, WIND])
        )
        state[axis, MEAN_INPUT] += (
            min(max(actual, -MAX_MEAN_INPUT), MAX_MEAN_INPUT) - state[axis, MEAN_INPUT]
        ) * _compute_filter_gain(gap_s, MEAN_TIME_CONSTANT_S)
        if axis == ALONG:
            disturbance_mps2 -= compute_sink_acceleration_mps2(model, velocity_mps[VERTICAL])
            steady_gain = _compute_filter_gain(gap_s, ALONG_STEADY_TIME_S)
            state[axis, STEADY_DISTURBANCE] += (disturbance_mps2 - state[axis, STEADY_DISTURBANCE]) * steady_gain
        elif axis == LATERAL:  # a banked pull-up is no part of the trim
            disturbance_mps2 += math.tan(state[axis, MEAN_INPUT]) * acceleration_mps2[VERTICAL]
        state[axis, DISTURBANCE] += (disturbance_mps2 - state[axis, DISTURBANCE]) * _compute_filter_gain(
            gap_s, model[axis, GUST_FILTER]
        )


@kernel
def compute_sink_acceleration_mps2(model: np.ndarray, sink_mps: float) -> float:
    """Gravity along the flight path. The vertical gain over the drag is the negative airspeed."""
    return -GRAVITY_MPS2 * sink_mps * model[VERTICAL, DRAG] / model[VERTICAL, GAIN]


@kernel
def _compute_filter_gain(gap_s: float, time_constant_s: float) -> float:
    return 1.0 - math.exp(-gap_s / time_constant_s)


def schedule_lateral_gain(plant: PlantModel) -> None:
    """Linearise tan(bank) about the mean bank. The disturbance takes up the change, so the acceleration stays."""
    bank_rad = plant.state[LATERAL, MEAN_INPUT]
    gain = GRAVITY_MPS2 / math.cos(bank_rad) ** 2
    plant.state[LATERAL, DISTURBANCE] -= (gain - plant.model[LATERAL, GAIN]) * bank_rad
    plant.model[LATERAL, GAIN] = gain


def schedule_vertical_gain(
    plant: PlantModel, nominal_model: np.ndarray, airspeed_ratio: float, sink_mps: float
) -> None:
    """Lift per degree grows with the square of the airspeed. The disturbance takes up the change here too."""
    model, ratio = plant.model, min(max(airspeed_ratio, AIRSPEED_RATIO_LIMITS[0]), AIRSPEED_RATIO_LIMITS[1])
    gain, drag_per_s = nominal_model[VERTICAL, GAIN] * ratio**2, nominal_model[VERTICAL, DRAG] * ratio
    change_mps2 = (gain - model[VERTICAL, GAIN]) * plant.state[VERTICAL, MEAN_INPUT]
    change_mps2 -= (drag_per_s - model[VERTICAL, DRAG]) * sink_mps
    plant.state[VERTICAL, DISTURBANCE] -= change_mps2
    model[VERTICAL, GAIN], model[VERTICAL, DRAG] = gain, drag_per_s


@kernel
def compute_steady_inputs(plant: PlantModel, velocity_track_mps: Vector, turn_mps2: float) -> Vector:
    """The throttle, roll and pitch that would hold this velocity and turn against the present disturbance."""
    model, state = plant.model, plant.state
    inputs = np.empty((1, 3))
    for axis in range(3):
        drag_mps2 = model[axis, DRAG] * (velocity_track_mps[axis] - state[axis, WIND])
        inputs[0, axis] = (drag_mps2 + (axis == LATERAL) * turn_mps2 - state[axis, DISTURBANCE]) / model[axis, GAIN]
    inputs[0, ALONG] -= compute_sink_acceleration_mps2(model, velocity_track_mps[VERTICAL]) / model[ALONG, GAIN]
    return add_scaled(load_vector(inputs, 0), (0.0, state[LATERAL, INPUT_BIAS], state[VERTICAL, INPUT_BIAS]), -1.0)
