"""The geometry between the sensors and the tracker: measurements go in, and the track comes out."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from probelink.onboard.common.jit import kernel
from probelink.onboard.core.estimation import kalman_filter
from probelink.onboard.core.estimation.gust_estimator import WIND_NED, GustEstimator, compute_mean_gust
from probelink.onboard.core.estimation.hose_model import (
    ANCHOR,
    ANCHOR_VELOCITY,
    SWING,
    SWING_RATE,
    TURN_ACCELERATION,
)
from probelink.onboard.core.estimation.kalman_filter import Measurement, compute_swing_vector, get_state_vector
from probelink.onboard.core.estimation.odometry import (
    ACCELERATION,
    HEADING,
    Odometry,
    get_newest_slot,
    interpolate_attitude,
    interpolate_motion,
)
from probelink.onboard.core.geometry.frames import (
    Matrix,
    Vector,
    add_scaled,
    compute_body_from_camera,
    compute_rotation_matrix,
    cross,
    dot,
    load_vector,
    norm,
    rotate_inverse,
    rotate_vector,
)
from probelink.onboard.core.settings import Settings

ATTITUDE_NOISE_RAD = math.radians(0.05)
GUST_AVERAGING_S = 0.07  # against accelerometer noise


class Geometry(NamedTuple):
    tip_body_m: Vector
    camera_body_m: Vector
    body_from_camera: Matrix
    from_tanker_track_m: Vector
    jitter_s: float
    bow_wave_reach_m: float


def create_geometry(settings: Settings) -> Geometry:
    camera, drogue = settings.camera, settings.drogue
    forward, right, down = map(tuple, compute_body_from_camera(camera.mount_deg).tolist())
    return Geometry(
        settings.probe.tip_body_m,
        camera.position_body_m,
        (forward, right, down),
        drogue.from_tanker_track_m,
        camera.jitter_s,
        drogue.bow_wave_reach_m,
    )


@kernel
def locate_observation(odometry: Odometry, time_s: float, in_body_m: Vector) -> Vector:
    """A point in body axes at `time_s`, in NED from odometry's origin."""
    ned_from_body = compute_rotation_matrix(interpolate_attitude(odometry, time_s)[0])
    return add_scaled(interpolate_motion(odometry, time_s)[0], rotate_vector(ned_from_body, in_body_m), 1.0)


@kernel
def fuse_camera_measurement(
    odometry: Odometry,
    tracker: kalman_filter.KalmanFilter,
    geometry: Geometry,
    time_s: float,
    in_body_m: Vector,
    covariance_camera_m2: Matrix,
    relative_track_mps: Vector,
    bow_wave_fraction: float,
) -> tuple[bool, float, float]:
    """Whether it was accepted, and the length of its innovation: in all, and across the line of sight."""
    (roll_rad, pitch_rad, yaw_rad), rates_radps = interpolate_attitude(odometry, time_s)
    heading = load_vector(odometry.latest, HEADING)
    track_from_body = compute_rotation_matrix((roll_rad, pitch_rad, yaw_rad - heading[2]))
    position_m = rotate_inverse(compute_rotation_matrix(heading), locate_observation(odometry, time_s, in_body_m))
    # An exposure time that is a little wrong misplaces the drogue along its motion across the picture.
    apparent_mps = add_scaled(relative_track_mps, rotate_vector(track_from_body, cross(rates_radps, in_body_m)), -1.0)
    variances_m2 = np.empty((1, 3))
    for axis in range(3):
        axis_camera = rotate_inverse(geometry.body_from_camera, track_from_body[axis])
        variances_m2[0, axis] = dot(axis_camera, rotate_vector(covariance_camera_m2, axis_camera))
        variances_m2[0, axis] += (ATTITUDE_NOISE_RAD * norm(in_body_m)) ** 2 + (
            apparent_mps[axis] * geometry.jitter_s
        ) ** 2
    unused = (0.0, 0.0, 0.0)
    accepted = kalman_filter.fuse_measurement(
        tracker,
        Measurement(time_s, heading[2], bow_wave_fraction, 0.0, position_m, load_vector(variances_m2, 0), unused),
    )
    innovation_m = add_scaled(position_m, load_vector(tracker.predicted_position_m, 0), -1.0)
    sight_m = rotate_vector(track_from_body, add_scaled(in_body_m, geometry.camera_body_m, -1.0))
    return accepted, norm(innovation_m), norm(cross(innovation_m, sight_m)) / norm(sight_m)


@kernel
def compute_own_motion(
    odometry: Odometry, gust_estimator: GustEstimator, tip_body_m: Vector, time_s: float
) -> tuple[tuple[float, float, Vector, Vector, Vector, Vector, Vector, Vector, Vector], complex]:
    """The fields of OwnMotion, and the steady wind as north + i east."""
    ned_from_track = compute_rotation_matrix(load_vector(odometry.latest, HEADING))
    attitude_rad, rates_radps = interpolate_attitude(odometry, time_s)
    gust_time_s = gust_estimator.gusts.times_s[get_newest_slot(gust_estimator.gusts)]
    wind_ned_mps = load_vector(gust_estimator.steady_mps, WIND_NED)
    fields = (
        time_s,
        odometry.latest[HEADING, 2],
        attitude_rad,
        rates_radps,
        rotate_inverse(ned_from_track, locate_observation(odometry, time_s, tip_body_m)),
        rotate_inverse(ned_from_track, interpolate_motion(odometry, time_s)[1]),
        rotate_inverse(ned_from_track, load_vector(odometry.latest, ACCELERATION)),
        compute_mean_gust(gust_estimator, gust_time_s - GUST_AVERAGING_S, gust_time_s),
        rotate_inverse(ned_from_track, wind_ned_mps),
    )
    return fields, complex(wind_ned_mps[0], wind_ned_mps[1])


@kernel
def convert_track_to_camera(
    geometry: Geometry, attitude_rad: Vector, heading_rad: float, from_tip_track_m: Vector
) -> Vector:
    roll_rad, pitch_rad, yaw_rad = attitude_rad
    track_from_body = compute_rotation_matrix((roll_rad, pitch_rad, yaw_rad - heading_rad))
    in_body_m = add_scaled(rotate_inverse(track_from_body, from_tip_track_m), geometry.tip_body_m, 1.0)
    return rotate_inverse(geometry.body_from_camera, add_scaled(in_body_m, geometry.camera_body_m, -1.0))


@kernel
def compute_track(
    odometry: Odometry,
    tracker: kalman_filter.KalmanFilter,
    tip_body_m: Vector,
    state: np.ndarray,
    now_s: float,
    bow_wave_fraction: float,
) -> tuple[Vector, Vector, Vector, Vector, float]:
    """Fill `state` for `now_s`. Returns the first five fields of Track."""
    slot, heading = kalman_filter.get_newest_index(tracker), load_vector(odometry.latest, HEADING)
    kalman_filter.predict_state(tracker, slot, state, now_s, heading[2], bow_wave_fraction)
    ned_from_track = compute_rotation_matrix(heading)
    tip_m = rotate_inverse(ned_from_track, locate_observation(odometry, now_s, tip_body_m))
    own_mps = rotate_inverse(ned_from_track, interpolate_motion(odometry, now_s)[1])
    swing_m = compute_swing_vector(tracker.model, state, SWING)
    swing_mps = compute_swing_vector(tracker.model, state, SWING_RATE)
    across_m2 = 0.0
    for axis in range(1, 3):
        across_m2 += kalman_filter.compute_sum_variance(tracker.covariances[slot, axis], ANCHOR, SWING)
    return (
        add_scaled(add_scaled(get_state_vector(state, ANCHOR), tip_m, -1.0), swing_m, 1.0),
        add_scaled(add_scaled(get_state_vector(state, ANCHOR_VELOCITY), own_mps, -1.0), swing_mps, 1.0),
        swing_m,
        (swing_mps[0], swing_mps[1] + tracker.model.trailing_time_s * state[1, TURN_ACCELERATION], swing_mps[2]),
        math.sqrt(abs(across_m2)),
    )
