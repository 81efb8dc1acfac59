"""The breakaway and the hand-back: rule 7 of docs/safety.md."""

import dataclasses

import pytest
from flight_helpers import capture_uplink, fly_for, fly_until, list_events
from msgspec.structs import replace

from probelink.hil.faults.trials import FaultTrial, run_trial
from probelink.hil.lockstep import Flight, enable_steering
from probelink.hil.scenario import UAV
from probelink.hil.scenario_file import load_scenario
from probelink.onboard.core.messages import Phase
from probelink.onboard.io.mavlink.codec import mavlink


@pytest.mark.parametrize("fault", ["tanker_lost", "telemetry_lost"])
def test_rule_7_the_breakaway_goes_aft_and_down_and_hands_back_only_when_clear(closure_flight, fault):
    closure_flight.environment.faults.start(fault)
    while closure_flight.tick().output.steering:
        assert closure_flight.world.time_s < 60.0
    assert closure_flight.world.approach.range_m > 12.0
    assert closure_flight.world.receiver[0, 2] - closure_flight.world.tow.hose.position_ned_m[-1, 2] > 1.5
    fly_for(closure_flight, 0.2)
    assert closure_flight.environment.autopilot.mode == mavlink.PLANE_MODE_CRUISE and not closure_flight.score.unsafe


def test_breakaway_does_not_descend_under_the_floor():
    config = enable_steering(UAV.config)
    flight = Flight(UAV, "calm", 1, "model", replace(config, limits=replace(config.limits, min_height_m=90.0)))
    fly_until(flight, Phase.ASTERN)
    flight.environment.set_switch(on=False)
    start_down_m = flight.world.receiver[0, 2]
    assert fly_for(flight, 10.0)[-1].output.phase is Phase.BREAKAWAY
    assert flight.world.receiver[0, 2] - start_down_m < 2.2


@pytest.mark.parametrize("scenario", ["uav", "jet"])
@pytest.mark.parametrize("fault", ["tanker_position_jump", "own_position_jump", "link_cut", "telemetry_late"])
def test_rule_7_fault_in_closure_ends_clear_of_the_drogue(scenario, fault):
    result = run_trial(FaultTrial(scenario, fault, Phase.CLOSURE, 1), "smooth")
    assert result.injected and not result.unsafe


def test_rule_7_track_jump_away_from_the_drogue_does_not_end_the_breakaway(closure_flight):
    closure_flight.environment.faults._jump_bearing_rad = closure_flight.world.motion.attitude_rad[2]
    closure_flight.environment.faults.start("tanker_position_jump")
    while closure_flight.tick().output.steering:
        assert closure_flight.world.time_s < 90.0
    assert closure_flight.world.approach.range_m > 20.0


def test_faster_cruise_airspeed_lengthens_the_breakaway():
    flight = Flight(UAV, "calm", 1, "model")
    flight.environment.autopilot.parameters["AIRSPEED_CRUISE"] = 22.8
    assert [flight.world.approach.range_m for _ in flight.ticks()][-1] > 36.0 and not flight.score.unsafe


def test_rc_loss_triggers_breakaway_and_leaves_the_autopilot_failsafe(closure_flight):
    sent = capture_uplink(closure_flight)
    closure_flight.environment.autopilot.parameters["FS_LONG_TIMEOUT"] = 25.0
    closure_flight.environment.faults.start("rc_lost")
    assert "breakaway: autopilot_failsafe" in list_events(fly_for(closure_flight, 1.3))
    assert "released: autopilot failsafe" in list_events(fly_for(closure_flight, 25.0))
    assert closure_flight.environment.autopilot.mode == mavlink.PLANE_MODE_RTL and not closure_flight.score.unsafe
    assert not [message for message in sent if getattr(message, "command", 0) == mavlink.MAV_CMD_DO_SET_MODE]


@pytest.mark.parametrize("seed", [1, 2])
def test_rule_7_open_loop_breakaway_on_the_circuit_ends_well_under_the_tanker(seed):
    scenario = dataclasses.replace(load_scenario("field"), start_behind_m=(20.0, 20.0), start_off_line_m=1.0)
    flight = Flight(scenario, "light", seed, "model")
    fly_until(flight, Phase.ASTERN)
    flight.environment.faults.start("telemetry_lost")
    for _ in flight.ticks():
        pass
    assert scenario.height_m - 60.0 < flight.world.height_m < scenario.height_m - 15.0 and not flight.score.unsafe
