"""The actions in docs/safety.md's table of faults."""

import math

import pytest
from flight_helpers import fly_for, fly_until, list_events, start_close
from msgspec.structs import replace

from probelink.hil.faults.trials import FaultTrial, FaultyFlight, run_trial
from probelink.hil.lockstep import Flight, enable_steering
from probelink.hil.scenario import JET, UAV
from probelink.onboard.core.messages import Phase
from probelink.onboard.io.mavlink.codec import mavlink


@pytest.mark.parametrize(
    ("fault", "event"),
    [
        ("camera_blocked", "retry: drogue_lost"),
        ("camera_frozen", "retry: camera_stale"),
        ("second_drogue", "breakaway: second_object"),
        ("detector_nan", "retry: vision_fault"),
        ("vision_killed", "retry: vision_fault"),
        ("telemetry_late", "retry: telemetry_stale"),
        ("telemetry_foreign", "retry: telemetry_stale"),
        ("telemetry_corrupted", "retry: link_degraded"),
        ("telemetry_reordered", "retry: link_degraded"),
        ("tanker_slowing", "retry: tanker_unsteady"),
        ("tanker_position_jump", "breakaway: tanker_disagrees"),
        ("tick_stalled", "fault: tick_stalled"),
        ("disk_full", "breakaway: recorder_fault"),
        ("sigterm", "breakaway: shutdown"),
        ("core_exception", "breakaway: core_fault"),
        ("switch_off", "breakaway: switch off"),
        ("fence_breach", "breakaway: autopilot_failsafe"),
    ],
)
def test_fault_during_closure_triggers_its_action_in_time(closure_flight, fault, event):
    closure_flight.environment.faults.start(fault, 0.3 if fault == "tick_stalled" else math.inf)
    assert any(event in text for text in list_events(fly_for(closure_flight, 0.42)))
    fly_for(closure_flight, 1.0 if fault == "tick_stalled" else 3.0)  # that one clears, and it goes on
    assert (
        closure_flight.world.approach.range_m > 1.5
        and not closure_flight.score.unsafe
        and not closure_flight.score.captured
    )


@pytest.mark.parametrize("scenario", ["uav", "jet"])
@pytest.mark.parametrize("fault", ["tanker_turning", "telemetry_lost", "camera_black", "telemetry_corrupted"])
def test_a_fault_at_contact_ends_safely(scenario, fault):
    result = run_trial(FaultTrial(scenario, fault, Phase.CONTACT, 5), "smooth")
    assert result.injected and not result.unsafe


def test_a_probe_that_cannot_stop_for_a_slowing_tanker_enters_the_basket_and_waits():
    flight = FaultyFlight(FaultTrial("jet", "", Phase.CLOSURE, 14), "smooth")
    range_m = flight.rng.uniform(0.3, 2.5)
    while flight.world.approach.range_m > range_m:
        flight.tick()
    flight.environment.faults.start("tanker_slowing", 3.0)
    event_texts = list_events(fly_for(flight, 3.5))
    assert "retry: tanker_unsteady" in event_texts and "cleared: tanker_unsteady" not in event_texts
    assert flight.score.captured and not flight.score.unsafe


@pytest.mark.parametrize("range_m", [1.5, 2.5, 3.0])
def test_a_jet_that_loses_its_link_in_closure_stops_within_2_m_of_the_rim(range_m):
    flight = FaultyFlight(FaultTrial("jet", "", Phase.CLOSURE, 509), "smooth", start_close(JET))
    while flight.world.approach.range_m > range_m:
        flight.tick()
    flight.environment.faults.start("link_gone", 2.0)
    assert "retry: telemetry_stale" in list_events(fly_for(flight, 5.0)) and not flight.score.unsafe


def test_the_approach_stops_at_the_trail_point_while_the_link_is_degraded():
    flight = Flight(UAV, "smooth", 1, "model")
    fly_for(flight, 2.0)
    flight.environment.faults.start("telemetry_reordered")
    ticks = fly_for(flight, 9.0)
    assert ticks[-1].output.phase is Phase.TRAIL
    assert flight.world.approach.range_m == pytest.approx(UAV.config.approach.trail_m, abs=2.0)


def test_turn_steeper_than_the_roll_limit_triggers_breakaway():
    config = enable_steering(UAV.config)
    flight = Flight(UAV, "smooth", 1, "model", replace(config, limits=replace(config.limits, roll_deg=17.0)))
    fly_for(flight, 3.0)
    flight.environment.faults.start("tanker_turning")
    assert "breakaway: tanker_manoeuvring" in list_events(fly_for(flight, 10.0))


@pytest.mark.parametrize(
    ("fault", "duration_s"), [("tanker_lost", 3.0), ("camera_frozen", 1.5), ("telemetry_lost", 0.7)]
)
def test_fault_that_clears_leads_back_to_a_docking(closure_flight, fault, duration_s):
    closure_flight.environment.faults.start(fault, duration_s)
    fly_until(closure_flight, Phase.HOLD)
    assert closure_flight.score.captured and not closure_flight.score.unsafe


def test_lasting_camera_fault_becomes_a_breakaway(closure_flight):
    closure_flight.environment.faults.start("camera_frozen")
    assert "breakaway: camera_stale" in list_events(fly_for(closure_flight, 3.6))


def test_no_engagement_under_the_floor():
    config = enable_steering(UAV.config)
    flight = Flight(UAV, "calm", 1, "model", replace(config, limits=replace(config.limits, min_height_m=120.0)))
    assert "not engaged: too_low" in list_events(fly_for(flight, 3.0))


def test_ignored_commands_are_noticed_from_the_echo(closure_flight):
    closure_flight.environment.autopilot._apply_setpoint = lambda message: None
    ticks = fly_for(closure_flight, 2.5)
    assert "standby: commands_ignored" in list_events(ticks) and not ticks[-1].output.steering


@pytest.mark.parametrize(
    ("section", "change", "fault"),
    [("limits", {"tanker_distance_m": 25.0}, "tanker_close"), ("airframe", {"min_airspeed_mps": 23.5}, "airspeed_low")],
)
def test_limits_of_the_config_end_the_approach(section, change, fault):
    config = enable_steering(UAV.config)
    config = replace(config, airframe=replace(config.airframe, airspeed_mps=27.0 if section == "airframe" else 22.0))
    ticks = fly_for(
        Flight(UAV, "calm", 1, "model", replace(config, **{section: replace(getattr(config, section), **change)})), 12.0
    )
    assert any(fault in tick.output.faults for tick in ticks[50:])
    assert Phase.ASTERN not in {tick.output.phase for tick in ticks}


def test_a_disarmed_autopilot_gets_the_aircraft_back_at_once(closure_flight):
    heartbeat = closure_flight.environment.autopilot._create_heartbeat()
    heartbeat.base_mode = mavlink.MAV_MODE_FLAG_CUSTOM_MODE_ENABLED
    closure_flight.environment.autopilot._message_factories[mavlink.MAVLINK_MSG_ID_HEARTBEAT] = lambda: heartbeat
    assert "standby: autopilot_not_ready" in list_events(fly_for(closure_flight, 1.1))


@pytest.mark.parametrize("error_mps2", [-600.0, -40.0, 40.0])
def test_accelerometer_spike_is_rejected(closure_flight, error_mps2):
    makers, number = closure_flight.environment.autopilot._message_factories, mavlink.MAVLINK_MSG_ID_HIGHRES_IMU
    create_sample = makers[number]

    def create_spike():
        makers[number], message = create_sample, create_sample()
        message.xacc += error_mps2
        return message

    makers[number] = create_spike
    assert "implausible sample: accelerometer" in list_events(fly_for(closure_flight, 5.0))
    assert closure_flight.score.first_attempt and not closure_flight.score.unsafe
