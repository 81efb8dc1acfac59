"""Safety rules 4 and 5."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import astuple, replace

from probelink.hil.scenario import UAV
from probelink.onboard.core.messages import Command
from probelink.onboard.core.safety.breakaway import BRAKING_S, compute_open_loop_command
from probelink.onboard.core.safety.limiter import limit_command
from probelink.onboard.core.safety.trim import TrimFilter
from probelink.onboard.core.settings import Limits

LIMITS = Limits(roll_deg=20.0, pitch_min_deg=-10.0, pitch_max_deg=5.0, throttle_min=0.1, throttle_max=0.9, rudder=0.2)
MINIMA = np.array([math.radians(-20), math.radians(-10), 0.1, -0.2])
MAXIMA = np.array([math.radians(20), math.radians(5), 0.9, 0.2])
RATES = np.array(
    [
        math.radians(LIMITS.roll_rate_degps),
        math.radians(LIMITS.pitch_rate_degps),
        LIMITS.throttle_rate_per_s,
        LIMITS.rudder_rate_per_s,
    ]
)

any_float = st.one_of(st.floats(), st.floats(-1, 1))


@given(st.lists(st.builds(Command, any_float, any_float, any_float, any_float), min_size=1, max_size=40))
def test_any_request_gives_a_finite_command_within_magnitude_and_rate_limits(requests):
    previous = Command(0.3, 0.08, 0.89, 0.19)
    for requested in requests:
        command = limit_command(requested, previous, LIMITS, 0.02)
        values = np.array(astuple(command))
        assert np.all((values >= MINIMA) & (values <= MAXIMA))
        assert np.all(np.abs(values - astuple(previous)) <= RATES * 0.02 + 1e-12)
        previous = command


def test_size_wins_over_rate_when_taking_over_from_outside_the_limits():
    assert astuple(
        limit_command(Command(1.0, 1.0, 1.0, 1.0), Command(1.0, 1.0, 1.0, 1.0), LIMITS, 0.02)
    ) == pytest.approx(MAXIMA)


@pytest.mark.parametrize("density_kgm3", [1.225, 1.1, 0.95])
def test_open_loop_braking_leaves_the_lowest_indicated_airspeed_in_thin_air_too(density_kgm3):
    airframe = replace(UAV.config.airframe, air_density_kgm3=density_kgm3, min_airspeed_mps=17.0, speed_time_s=8.0)
    true_mps, trim = airframe.airspeed_mps, Command(0.0, 0.0, 0.5)
    for elapsed_s in np.arange(0.0, BRAKING_S, 0.001):
        command = compute_open_loop_command(trim, airframe, elapsed_s)
        thrust_mps2 = (command.throttle - trim.throttle) * airframe.thrust_mps2 - 9.81 * command.pitch_rad
        true_mps += 0.001 * (thrust_mps2 + (airframe.airspeed_mps - true_mps) / airframe.speed_time_s)
    assert true_mps < airframe.airspeed_mps - 2.5 and true_mps * math.sqrt(density_kgm3 / 1.225) > 16.99


@pytest.mark.parametrize(
    ("floor_clearance_m", "expected_depth_m"),
    [(2.0, 0.0), (5.0, 2.0), (40.0, 3.0), (60.0, 15.0), (500.0, 40.0), (math.inf, 3.0)],
)
def test_open_loop_descent_uses_only_the_height_that_is_known_to_be_spare(floor_clearance_m, expected_depth_m):
    airframe, trim = UAV.config.airframe, Command(0.0, 0.0, 0.5)
    pitches_rad = [
        compute_open_loop_command(trim, airframe, elapsed_s, floor_clearance_m).pitch_rad
        for elapsed_s in np.arange(0.0, 100.0, 0.02)
    ]
    assert -0.02 * airframe.airspeed_mps * sum(pitches_rad) == pytest.approx(expected_depth_m, abs=0.1)


def test_trim_follows_the_formation_s_bank_quickly_and_a_gust_slowly():
    trim = TrimFilter()
    for roll_rad, bank_rad, sample_count in ((0.0, 0.0, 500), (0.4, 0.3, 50)):
        for _ in range(sample_count):
            trim.add_sample(0.02, Command(roll_rad, 0.0, 0.5), bank_rad, False)
    assert trim.command.roll_rad == pytest.approx(0.31, abs=0.015)


def test_a_modest_command_passes_untouched():
    assert limit_command(Command(0.01, 0.01, 0.51), Command(0.0, 0.0, 0.5), LIMITS, 0.02) == Command(0.01, 0.01, 0.51)
