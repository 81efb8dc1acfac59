"""The numbers that define the hose model on one track axis, as a vector that the identification can perturb."""

from __future__ import annotations

import math

import numpy as np

from probelink.onboard.core.settings import Settings

(
    LENGTH_M,
    HOSE_MASS_KGPM,
    HOSE_DIAMETER_M,
    NORMAL_DRAG_COEFFICIENT,
    DROGUE_MASS_KG,
    MASS_SCALE,  # of both: only the ratio of mass to drag is observable
    DRAG_AREA_M2,
    AIRSPEED_MPS,
    DENSITY_KGM3,
    TRAILING_DISTANCE_M,  # of the drogue behind the tanker's centre of mass
    CONFIGURED_DRAG_N,  # the drogue's drag at which the BOW_WAVE state is in newtons
    BOW_WAVE_N,
    BOW_WAVE_SIGMA_N,
    SENSED_GUST_GAIN,
    GUST_SIGMA_MPS,
    GUST_TIME_S,
    GUST_NOISE_MPS,
    FLUTTER_MPS,
    TANKER_SIGMA_MPS2,
    TANKER_TIME_S,
    TANKER_VELOCITY_GAIN,
    TANKER_ACCELERATION_GAIN_S,
    VELOCITY_NOISE_MPS,
    CAMERA_NOISE_SCALE,
    PARAMETER_COUNT,
) = range(25)

TANKER_VELOCITY_NOISE_MPS = 0.025
ALONG_GUST_FRACTION = 0.15  # most motion along the track follows from the vertical swing, by `droop_slope`
BOW_WAVE_UNCERTAINTY = 0.25  # of a configured bow wave
# For a bow wave that is not configured: the force at the tip over the drogue's drag, which the published fit for an
# F-16 puts at 0.044 across the track (Wei, Dai, Quan and Cai), and its sigma.
BOW_WAVE_DRAG_FRACTION, BOW_WAVE_DRAG_FRACTION_SIGMA = 0.044, 0.015
CENTRED_PROBE_SLOPE = 0.1  # a probe within this angle of the body axis sees less of a sideways force


def compute_bow_wave_prior_n(settings: Settings, drag_n: float) -> tuple[np.ndarray, np.ndarray]:
    """The mean and sigma of the force at the tip, right and down. By default it points away from the body axis."""
    configured_n = np.array(settings.drogue.bow_wave_n)
    if not settings.guidance.learn_bow_wave:
        return configured_n, np.zeros(2)
    if configured_n.any():
        return configured_n, BOW_WAVE_UNCERTAINTY * np.maximum(abs(configured_n), 0.5 * abs(configured_n).max())
    forward_m, right_m, down_m = settings.probe.tip_body_m
    direction = np.array([right_m, down_m]) / max(math.hypot(right_m, down_m), CENTRED_PROBE_SLOPE * forward_m, 1e-3)
    return BOW_WAVE_DRAG_FRACTION * drag_n * direction, np.full(2, BOW_WAVE_DRAG_FRACTION_SIGMA * drag_n)


def create_hose_parameters(settings: Settings) -> np.ndarray:
    """The configured parameters, (3, PARAMETER_COUNT): along the track, to the right, and down."""
    drogue, hose, airframe, tuning = settings.drogue, settings.hose, settings.airframe, settings.tracker
    drag_area_m2 = drogue.drag_coefficient * math.pi * drogue.diameter_m**2 / 4.0
    drag_n = 0.5 * airframe.air_density_kgm3 * airframe.airspeed_mps**2 * drag_area_m2
    bow_wave_n, bow_wave_sigma_n = compute_bow_wave_prior_n(settings, drag_n)
    parameters = np.empty((3, PARAMETER_COUNT))
    for index, value in {
        LENGTH_M: hose.length_m,
        HOSE_MASS_KGPM: hose.mass_kgpm,
        HOSE_DIAMETER_M: hose.diameter_m,
        NORMAL_DRAG_COEFFICIENT: hose.normal_drag_coefficient,
        DROGUE_MASS_KG: drogue.mass_kg,
        MASS_SCALE: 1.0,
        DRAG_AREA_M2: drag_area_m2,
        AIRSPEED_MPS: airframe.airspeed_mps,
        DENSITY_KGM3: airframe.air_density_kgm3,
        TRAILING_DISTANCE_M: -drogue.from_tanker_track_m[0],
        CONFIGURED_DRAG_N: drag_n,
        BOW_WAVE_N: bow_wave_n,
        BOW_WAVE_SIGMA_N: bow_wave_sigma_n,
        SENSED_GUST_GAIN: tuning.sensed_gust_share,
        GUST_SIGMA_MPS: tuning.gust_mps,
        GUST_TIME_S: tuning.gust_time_s,
        GUST_NOISE_MPS: tuning.gust_noise_mps,
        FLUTTER_MPS: tuning.flutter_mps,
        TANKER_SIGMA_MPS2: tuning.tanker_gust_mps2,
        TANKER_TIME_S: tuning.tanker_gust_time_s,
        TANKER_VELOCITY_GAIN: tuning.gust_per_tanker_velocity,
        TANKER_ACCELERATION_GAIN_S: tuning.gust_per_tanker_acceleration_s,
        VELOCITY_NOISE_MPS: TANKER_VELOCITY_NOISE_MPS,
        CAMERA_NOISE_SCALE: 1.0,
    }.items():
        parameters[1:, index] = np.asarray(value)
    parameters[0] = parameters[1]
    parameters[0, [GUST_SIGMA_MPS, GUST_NOISE_MPS, FLUTTER_MPS]] *= ALONG_GUST_FRACTION
    parameters[0, [BOW_WAVE_N, BOW_WAVE_SIGMA_N, SENSED_GUST_GAIN]] = 0.0
    parameters[0, [TANKER_VELOCITY_GAIN, TANKER_ACCELERATION_GAIN_S]] = 0.0
    return parameters
