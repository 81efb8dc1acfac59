"""Misses, unlatching, and the other reasons to wait or turn back that are no fault."""

import numpy as np
import pytest
from flight_helpers import fly_for, fly_until, list_events, start_close
from msgspec.structs import replace

from probelink.hil.lockstep import Flight, enable_steering
from probelink.hil.scenario import JET, UAV
from probelink.onboard.core.messages import Phase


def test_a_drogue_seen_far_from_the_tip_during_contact_is_a_miss(closure_flight):
    fly_until(closure_flight, Phase.CONTACT)
    closure_flight.false_target_offset_m = np.array([0.0, 0.0, 2.0])
    closure_flight.environment.faults.start("second_drogue")
    assert "retry: missed" in list_events(fly_for(closure_flight, 0.3))


def test_a_tip_just_outside_the_rim_is_a_miss_at_once(closure_flight):
    fly_until(closure_flight, Phase.CONTACT)
    fly_for(closure_flight, 0.3)
    closure_flight.false_target_offset_m = np.array([0.45, 0.0, 0.0])
    closure_flight.environment.faults.start("second_drogue")
    assert "retry: missed" in list_events(fly_for(closure_flight, 0.2))


@pytest.mark.parametrize("scenario", [UAV, JET], ids=["uav", "jet"])
def test_misses_in_rough_air_are_safe_and_the_returning_drogue_is_no_second_object(scenario):
    flight = Flight(start_close(scenario, capture_radius_m=0.0), "moderate", 2, "model")
    event_texts = list_events(flight.ticks())
    assert len(flight.score.attempts) == 3 and "breakaway: second_object" not in event_texts
    assert not flight.score.unsafe


def test_a_miss_is_left_at_the_speed_of_a_breakaway():
    flight = Flight(start_close(JET, capture_radius_m=0.0), "smooth", 1, "model")
    fly_until(flight, Phase.RETRY)
    fly_for(flight, 2.8)
    assert flight.world.approach.range_m > 2.4


def test_an_unsteady_tanker_ends_the_hold(closure_flight):
    fly_until(closure_flight, Phase.HOLD)
    closure_flight.environment.faults.start("tanker_slowing", 1.0)
    assert "back_out: tanker_unsteady" in list_events(fly_for(closure_flight, 0.5))


def test_gusts_alone_do_not_make_the_tanker_unsteady():
    assert "fault: tanker_unsteady" not in list_events(fly_for(Flight(UAV, "moderate", 2, "model"), 20.0)[150:])


def test_closure_waits_out_a_roll_in_and_then_docks_in_the_turn():
    flight = Flight(start_close(UAV), "smooth", 3, "model")
    fly_until(flight, Phase.ASTERN)
    flight.environment.faults.start("tanker_turning")
    assert any(
        "tanker_rolling" in tick.output.faults and tick.output.phase is Phase.ASTERN for tick in fly_for(flight, 2.0)
    )
    fly_until(flight, Phase.HOLD)
    assert flight.score.first_attempt and not flight.score.unsafe


@pytest.mark.parametrize(("limit", "range_m"), [("trail", 15.0), ("astern", 2.6)])
def test_approach_limit_holds_the_receiver_back(limit, range_m):
    config = enable_steering(UAV.config)
    flight = Flight(UAV, "smooth", 1, "model", replace(config, approach=replace(config.approach, limit=limit)))
    assert fly_for(flight, 19.0)[-1].output.phase.value == limit
    assert flight.world.approach.range_m == pytest.approx(range_m, abs=1.0) and not flight.score.attempts


def test_air_that_is_too_rough_is_declined():
    config = enable_steering(UAV.config)
    flight = Flight(UAV, "moderate", 1, "model", replace(config, approach=replace(config.approach, rough_air_m=0.06)))
    assert "breakaway: air too rough" in list_events(flight.ticks()) and not flight.score.attempts


def test_predicted_miss_aborts_the_closure():
    config = enable_steering(UAV.config)
    flight = Flight(
        UAV, "light", 1, "model", replace(config, approach=replace(config.approach, abort_miss_radii=0.001))
    )
    assert "retry: miss likely" in list_events(fly_for(flight, 40.0)) and not flight.score.captured


def test_unlatching_during_hold_triggers_back_out(closure_flight):
    fly_until(closure_flight, Phase.HOLD)
    closure_flight.world.latched = False
    assert fly_for(closure_flight, 0.6)[-1].output.phase is Phase.BACK_OUT


def test_drogue_that_slips_off_the_tip_during_hold_triggers_back_out(closure_flight):
    fly_until(closure_flight, Phase.HOLD)
    closure_flight.false_target_offset_m = np.array([0.0, 0.0, 0.35])
    closure_flight.environment.faults.start("second_drogue")
    assert "back_out: the drogue left the probe" in list_events(fly_for(closure_flight, 0.3))
