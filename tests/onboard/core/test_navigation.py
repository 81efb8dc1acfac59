"""The tanker's path and the offset filter, on exact circles."""

import cmath
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from probelink.onboard.core.estimation.manoeuvre_detector import ALONG, LATERAL, ManoeuvreDetector
from probelink.onboard.core.estimation.offset_filter import OffsetFilter
from probelink.onboard.core.estimation.range_scale_check import RangeSample, RangeScaleCheck
from probelink.onboard.core.estimation.tanker_path import PathSample, TankerPath

SPEED_MPS = 22.0
turn_rates = st.floats(0.02, 0.15) | st.floats(-0.15, -0.02)


def sample_circle(time_s, turn_rate_radps):
    direction = cmath.exp(1j * turn_rate_radps * time_s)
    return PathSample(time_s, SPEED_MPS * (direction - 1) / (1j * turn_rate_radps), -100.0, SPEED_MPS * direction, 0.0)


def record_circle(turn_rate_radps, duration_s):
    path = TankerPath(sample_circle(0.0, turn_rate_radps))
    for index in range(1, round(duration_s * 5) + 1):
        path.add_report(sample_circle(index / 5, turn_rate_radps))
    return path


@given(turn_rates, st.floats(0.0, 12.0))
def test_path_interpolates_and_extrapolates_a_turn(turn_rate_radps, time_s):
    sample = record_circle(turn_rate_radps, 10.0).interpolate_sample(time_s)
    assert abs(sample.position_m - sample_circle(time_s, turn_rate_radps).position_m) < 0.05


@given(turn_rates, st.floats(-8.0, 2.0))
def test_nearest_point_is_found_even_before_the_first_report(turn_rate_radps, time_s):
    path, receiver = record_circle(turn_rate_radps, 2.0), sample_circle(time_s, turn_rate_radps)
    nearest_s = path.find_nearest_time_s(receiver.position_m, receiver.velocity_mps)
    for _ in range(3):
        nearest_s = path.refine_nearest_time_s(receiver.position_m, nearest_s)
    assert abs(path.interpolate_sample(nearest_s).position_m - receiver.position_m) < 6.0


@pytest.mark.parametrize("jump_m", [40.0, 40j, -8j])
def test_position_jump_is_implausible(jump_m):
    path, report = record_circle(0.1, 4.0), sample_circle(4.2, 0.1)
    assert path.is_position_plausible(report)
    assert not path.is_position_plausible(replace(report, position_m=report.position_m + jump_m))


def test_steady_turn_is_no_manoeuvre_and_its_end_is():
    path, detector = TankerPath(sample_circle(0.0, 0.11)), ManoeuvreDetector()
    for index in range(1, 104):
        turning_s = min(index / 5, 20.0)
        report = sample_circle(turning_s, 0.11)
        position_m = report.position_m + report.velocity_mps * (index / 5 - turning_s)
        path.add_report(replace(report, time_s=index / 5, position_m=position_m))
        detector.update(path, 0j, 0.0, 0.2)
        assert (detector.detection_times_s[LATERAL] > 0.0) == (index > 100)
    assert detector.detection_times_s[ALONG] == -math.inf


@pytest.mark.parametrize("navigation_fraction", [0.0, 0.5, 1.0])
@pytest.mark.parametrize(
    ("range_scale", "turn_rate_radps", "is_consistent"),
    [(0.97, 0.15, True), (0.97, 0.0, True), (0.7, 0.0, False), (2.0, 0.15, False)],
)
def test_range_scale_check_tells_a_wrong_size_from_a_navigation_error(
    range_scale, turn_rate_radps, is_consistent, navigation_fraction
):
    check, results = RangeScaleCheck(), []
    for index in range(40):
        time_s = index / 5
        true_range_m, heading_rad = 22.0 - 2.2 * time_s, turn_rate_radps * time_s
        offset_m = 6j * (navigation_fraction * cmath.exp(-1j * heading_rad) + 1.0 - navigation_fraction)
        offset_m += (range_scale - 1.0) * true_range_m
        results.append(
            check.is_consistent(RangeSample(time_s, range_scale * true_range_m, offset_m, heading_rad, 0.0, 0j))
        )
    assert all(results) == is_consistent


def test_range_scale_check_allows_for_an_equilibrium_error_in_a_turn():
    check = RangeScaleCheck()
    for time_s in np.arange(0.0, 8.0, 0.2):
        assert check.is_consistent(RangeSample(time_s, 15.0, 7j, 0.17 * time_s, 0.0, 0j))


def test_range_scale_check_allows_for_the_velocity_error_of_a_real_estimator():
    check = RangeScaleCheck()
    for time_s in np.arange(0.0, 8.0, 0.2):
        assert check.is_consistent(RangeSample(time_s, 21.0 - 1.9 * time_s, complex(0.5 * time_s), 0.0, 0.0, 0j))


def test_turn_separates_navigation_error_from_equilibrium_error(uav_config):
    offsets, navigation_m, equilibrium_m = OffsetFilter(uav_config), 2 - 1j, -1.5 + 0j
    for index in range(1200):
        heading_rad = 0.11 * index / 5
        offset_m = navigation_m * cmath.exp(-1j * heading_rad) + equilibrium_m
        offsets.predict_state(0.2)
        offsets.update_state((offset_m.real, offset_m.imag, 5.0), heading_rad)
    assert abs(offsets.navigation_m - navigation_m) < 0.6 and abs(offsets.equilibrium_m - equilibrium_m) < 0.6
    assert offsets.down_m == pytest.approx(5.0, abs=0.2)
