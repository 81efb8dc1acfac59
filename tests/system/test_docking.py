import dataclasses
import math

import numpy as np
import pytest
from msgspec.structs import replace

from probelink.hil import tuning
from probelink.hil.dynamics.tanker import PLAN, POSITION
from probelink.hil.dynamics.world import CENTRE
from probelink.hil.faults.trials import FaultTrial, run_trial
from probelink.hil.lockstep import Flight, enable_steering
from probelink.hil.scenario import JET, SCENARIOS, UAV
from probelink.hil.scenario_file import load_scenario
from probelink.onboard.core.geometry.frames import compute_rotation_matrix
from probelink.onboard.core.guidance.plant_model import FREQUENCY, LATERAL
from probelink.onboard.core.messages import Phase


def list_phases(flight):
    flown = [tick.output.phase for tick in flight.ticks() if tick.output.steering]
    return [phase for phase, before in zip(flown, [None, *flown], strict=False) if phase is not before]


@pytest.mark.parametrize("scenario", ["uav", "jet"])
@pytest.mark.parametrize("law", ["predictive", "chase"])
def test_a_docking_goes_through_every_phase_in_order(scenario, law):
    config = enable_steering(SCENARIOS[scenario].config)
    flight = Flight(
        SCENARIOS[scenario], "calm", 11, "model", replace(config, guidance=replace(config.guidance, law=law))
    )
    assert flight.world.approach.range_m >= 21.0
    flown = [phase.value for phase in list_phases(flight)]
    assert flown[:4] == ["trail", "astern", "closure", "contact"] and not flight.score.unsafe
    if law == "predictive":
        assert flown[4:] == ["hold", "back_out", "breakaway"] and flight.score.first_attempt


@pytest.mark.parametrize("scenario", ["uav", "jet"])
def test_most_first_attempts_capture_in_light_turbulence(scenario):
    scores = [Flight(SCENARIOS[scenario], "light", seed, "model").fly() for seed in range(200, 205)]
    assert sum(score.first_attempt for score in scores) >= 4 and not any(score.unsafe for score in scores)


def test_a_drogue_that_will_not_latch_is_retried_and_then_left():
    flight = Flight(dataclasses.replace(UAV, capture_radius_m=0.0), "smooth", 1, "model")
    flown = list_phases(flight)
    assert flown.count(Phase.RETRY) == 3 and Phase.HOLD not in flown and flown[-1] is Phase.BREAKAWAY
    assert [attempt.outcome for attempt in flight.score.attempts] == ["wide"] * 3 and not flight.score.unsafe


def replace_move_weights(move_m_per_deg):
    guidance = UAV.config.guidance
    guidance = replace(guidance, predictive=replace(guidance.predictive, move_m_per_deg=move_m_per_deg))
    return enable_steering(replace(UAV.config, guidance=guidance))


def test_tuning_cost_rises_with_excessive_move_weights():
    scenario = dataclasses.replace(UAV, start_behind_m=(9.0, 9.0))
    tuned, sluggish = (
        tuning._fly_trial(scenario, "light", 1, replace_move_weights(weights))
        for weights in ((0.07, 0.05), (30.0, 30.0))
    )
    assert sluggish.sum() > 3.0 * tuned.sum()


def test_tuning_finds_the_minimum_of_each_axis(monkeypatch):
    def compute_costs(scenario, turbulence, seed, config):
        return np.log(np.divide(config.guidance.predictive.move_m_per_deg, (0.2, 0.5))) ** 2

    monkeypatch.setattr(tuning, "_fly_trial", compute_costs)
    *_, (gains, _) = tuning.tune_gains(UAV, "light", replace_move_weights((2.0, 8.0)), 12, runs=1, workers=1)
    assert gains["move_m_per_deg"] == pytest.approx((0.2, 0.5), rel=0.25)


def test_field_docking_joins_under_the_closure_cap():
    flight, distances_m = Flight(load_scenario("field"), "smooth", 1, "model"), []
    for tick in flight.ticks():
        if tick.output.steering and tick.index % 50 == 0:
            distances_m.append((flight.world.time_s, flight.world.approach.tanker_distance_m))
    times_s, distances_m = np.transpose(distances_m)
    assert distances_m[0] > 120.0 and max(-np.diff(distances_m) / np.diff(times_s)) < 3.0
    assert flight.score.first_attempt and not flight.score.unsafe and not flight.score.false_completion


def test_closure_stays_under_the_cap_in_a_downwind_turn():
    flight = Flight(load_scenario("field"), "light", 0, "model")
    distances_m = [(flight.tick(), flight.world.approach.tanker_distance_m)[1] for _ in range(2300)][100::25]
    assert 2.0 < max(-np.diff(distances_m)) / 0.5 < 3.0


@pytest.mark.parametrize("scenario", ["uav", "jet"])
def test_gust_after_the_hand_back_does_not_close_the_gap(scenario):
    flight = Flight(SCENARIOS[scenario], "moderate", 205_100_001, "model")
    assert flight.fly().captured and not flight.score.unsafe and flight.world.approach.range_m > 5.0


def test_tanker_that_slows_during_the_breakaway_is_left_further_behind():
    result = run_trial(FaultTrial("uav", "tanker_slowing", Phase.BREAKAWAY, 205_400_614), None)
    assert result.injected and not result.unsafe


def test_limit_of_trail_still_joins():
    scenario = dataclasses.replace(load_scenario("field"), start_behind_m=(60.0, 60.0))
    config = enable_steering(replace(scenario.config, approach=replace(scenario.config.approach, limit="trail")))
    flight = Flight(scenario, "calm", 2, "model", config)
    assert [flight.tick() for _ in range(2500)][-1].output.phase is Phase.TRAIL
    assert flight.world.approach.range_m == pytest.approx(config.approach.trail_m, abs=1.5)


@pytest.mark.parametrize("offset_m", [-11.0, 11.0])
def test_search_finds_a_drogue_that_the_altitude_offset_hides(offset_m):
    flight = Flight(dataclasses.replace(load_scenario("field"), start_behind_m=(45.0, 45.0)), "calm", 2, "model")
    flight.environment._tanker.altitude_offset_m = offset_m
    assert flight.fly().captured and not flight.score.unsafe


def test_turn_before_the_engagement_does_not_corrupt_the_track():
    flight = Flight(load_scenario("field"), "smooth", 3, "model")
    flight.environment.set_switch(on=False)
    start_yaw_rad, turn_rad = flight.world.motion.attitude_rad[2], 0.0
    while turn_rad < 3.0:
        tick = flight.tick()
        turn_rad = abs(math.remainder(flight.world.motion.attitude_rad[2] - start_yaw_rad, math.tau))
        assert flight.world.time_s < 90.0
    true_distance_m = math.hypot(*flight.world.approach[:3])
    assert math.hypot(*tick.output.tracks[0].offset_track_m) == pytest.approx(true_distance_m, abs=8.0)
    assert not {"tanker_disagrees", "out_of_position"} & set(tick.output.faults)


@pytest.mark.parametrize(("range_scale", "expected_fault"), [(0.55, "tanker_disagrees"), (0.78, "lock_near_tanker")])
def test_lock_on_the_tanker_itself_never_leads_close_to_it(range_scale, expected_fault):
    flight = Flight(dataclasses.replace(load_scenario("field"), start_behind_m=(20.0, 20.0)), "smooth", 4, "model")
    sensor, world = flight.camera_sensor, flight.world
    measure_position = sensor.measure_position

    def measure_fuselage(_):
        ned_from_body = np.array(compute_rotation_matrix(world.motion.attitude_rad))
        forward_m, right_m, down_m = (world.tow.tanker[POSITION] - world.receiver[CENTRE]) @ ned_from_body * range_scale
        return measure_position((right_m, down_m, forward_m))

    sensor.measure_position = measure_fuselage
    faults = set()
    for _ in range(1250):
        faults.update(flight.tick().output.faults)
        assert world.approach.tanker_distance_m > 7.0
    assert expected_fault in faults


def test_barely_resolved_drogue_is_not_locked_beyond_trail():
    flight = Flight(UAV, "calm", 1, "model")
    measure_position, covariance_m2 = flight.camera_sensor.measure_position, (0.01, 0, 0, 0, 0.01, 0, 0, 0, 2.0)
    flight.camera_sensor.measure_position = lambda truth_m: [
        replace(measurement, covariance_m2=covariance_m2) for measurement in measure_position(truth_m)
    ]
    assert [flight.tick() for _ in range(125)][-1].output.phase is Phase.JOIN


def test_missed_drogue_that_slides_out_of_view_is_not_reported_as_latched():
    flight = Flight(dataclasses.replace(UAV, start_behind_m=(6.0, 6.0), start_off_line_m=0.5), "calm", 1, "model")
    while flight.tick().output.phase is not Phase.CONTACT or flight.world.approach.range_m > -0.53:
        assert flight.world.time_s < 30.0
    flight.camera_sensor.measure_position = lambda _: []
    assert Phase.HOLD not in {flight.tick().output.phase for _ in range(30)}


def test_slower_autopilot_is_identified():
    config = enable_steering(UAV.config)
    roll = replace(config.airframe.roll, frequency_radps=1.4 * config.airframe.roll.frequency_radps)
    flight = Flight(UAV, "light", 1, "model", replace(config, airframe=replace(config.airframe, roll=roll)))
    for _ in range(700):
        flight.tick()
    identified_radps = flight.controller.core.guidance._plant.model[LATERAL, FREQUENCY]
    assert identified_radps == pytest.approx(UAV.config.airframe.roll.frequency_radps, rel=0.2)


def test_closure_speed_is_tracked_while_the_drogue_swings_along_its_arc():
    """A drooping hose moves the drogue forward as it swings down, which shifts the moment of contact."""
    config = enable_steering(replace(JET.config, approach=replace(JET.config.approach, limit="astern")))
    flight = Flight(dataclasses.replace(JET, start_behind_m=(8.0, 8.0)), "moderate", 1, "model", config)
    errors_mps = []
    for _ in range(1000):
        tracks, world = flight.tick().output.tracks, flight.world
        if world.time_s > 8.0:
            north_mps, east_mps, _ = world.tow.hose.velocity_ned_mps[-1] - world.motion.velocity_ned_mps
            heading_rad = world.tow.tanker[PLAN, 2]
            expected_mps = north_mps * np.cos(heading_rad) + east_mps * np.sin(heading_rad)
            errors_mps.append(tracks[0].velocity_track_mps[0] - expected_mps)
    assert np.std(errors_mps) < 0.1
