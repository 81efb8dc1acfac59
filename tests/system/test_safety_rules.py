"""The numbered rules of docs/safety.md, flown in lock-step against the simulated autopilot."""

import re
import time
from pathlib import Path

import numpy as np
from flight_helpers import capture_uplink, fly_for, list_events
from msgspec.structs import replace

from probelink.hil.lockstep import Flight, enable_steering
from probelink.hil.scenario import UAV
from probelink.onboard.controller import Controller
from probelink.onboard.core.events import FAULT_RULES
from probelink.onboard.core.messages import Phase
from probelink.onboard.io.mavlink.codec import mavlink

SWITCH = UAV.config.link.engage_channel - 1


def is_steering_message(message):
    return message.get_type() in ("SET_ATTITUDE_TARGET", "COMMAND_INT") or getattr(message, "command", 0) == 176


def test_rule_1_shadow_mode_computes_and_steers_nothing():
    flight = Flight(UAV, "smooth", 1, "model", UAV.config)
    sent, ticks = capture_uplink(flight), fly_for(flight, 5.0)
    assert "not engaged: shadow mode" in list_events(ticks)
    assert ticks[-1].output.phase is Phase.TRAIL and ticks[-1].output.command != ticks[-1].output.trim
    assert sent and not any(map(is_steering_message, sent))


def test_rule_1_a_switch_that_is_already_on_at_start_up_engages_nothing():
    flight = Flight(UAV, "smooth", 1, "model")
    fly_for(flight, 3.0)
    flight.controller = Controller(flight.config)  # the runtime restarts in flight
    sent = capture_uplink(flight)
    fly_for(flight, 2.5)
    assert sent and not any(map(is_steering_message, sent))


def test_rule_2_the_pilot_wins_within_a_tick_and_that_latches(closure_flight):
    closure_flight.environment.faults.start("pilot_takes_over")
    report = next(
        tick for tick in fly_for(closure_flight, 0.1) if not all(status.guided for status in tick.input.statuses)
    )
    assert not report.output.steering
    sent = capture_uplink(closure_flight)
    fly_for(closure_flight, 0.5)
    closure_flight.environment.autopilot.set_mode(
        mavlink.PLANE_MODE_GUIDED
    )  # even back in our mode, the switch must move
    fly_for(closure_flight, 0.5)
    assert not any(map(is_steering_message, sent))

    for pulse_us in (1100, 1900):
        closure_flight.environment.autopilot.pulses_us[SWITCH] = pulse_us
        ticks = fly_for(closure_flight, 0.4)
    assert "engaged" in list_events(ticks)


def test_rule_3_a_whole_docking_never_arms_or_overrides_and_asks_for_guided_once():
    flight = Flight(UAV, "smooth", 1, "model")
    sent, ticks = capture_uplink(flight), fly_for(flight, 44.0)
    assert flight.score.captured and "handed back" in list_events(ticks) and not ticks[-1].output.steering
    assert {message.get_type() for message in sent} <= {
        *("HEARTBEAT", "TIMESYNC", "STATUSTEXT", "NAMED_VALUE_FLOAT", "NAMED_VALUE_INT", "PARAM_REQUEST_READ"),
        *("COMMAND_LONG", "COMMAND_INT", "SET_ATTITUDE_TARGET"),
    }
    assert {message.command for message in sent if hasattr(message, "command")} == {176, 511, 43000, 43001, 43002}
    assert [message.param2 for message in sent if getattr(message, "command", 0) == 176] == [15, 7]
    assert {message.type_mask for message in sent if hasattr(message, "type_mask")} == {0x80}


def test_rule_6_no_engagement_without_the_tanker():
    flight = Flight(UAV, "smooth", 1, "model")
    flight.environment.faults.start("tanker_lost")
    sent = capture_uplink(flight)
    assert "not engaged: tanker_stale" in list_events(fly_for(flight, 3.0))
    assert not any(map(is_steering_message, sent))


def test_rule_6_no_docking_when_the_tanker_and_the_camera_disagree():
    config = enable_steering(UAV.config)
    forward_m, _, down_m = config.drogue.from_tanker_track_m
    config = replace(config, drogue=replace(config.drogue, from_tanker_track_m=(forward_m, 14.0, down_m)))
    ticks = fly_for(Flight(UAV, "smooth", 1, "model", config), 14.0)
    assert "fault: sighting_refused" in list_events(ticks)
    assert not {tick.output.phase for tick in ticks} & {Phase.ASTERN, Phase.CLOSURE}


def test_rule_6_tanker_reports_that_drift_away_from_the_drogue_end_the_docking():
    config = enable_steering(UAV.config)
    flight = Flight(UAV, "smooth", 1, "model", replace(config, approach=replace(config.approach, approach_mps=0.3)))
    geodetic, world = flight.environment._tanker._measure_geodetic, flight.world
    flight.environment._tanker._measure_geodetic = lambda ned_m: geodetic(
        ned_m + np.array([0.0, 0.0, 2.0 * world.time_s])
    )
    assert "breakaway: tanker_disagrees" in list_events(fly_for(flight, 22.0))


def test_rule_6_lost_tanker_stops_the_approach_in_2_s_and_ends_it_in_5_s(closure_flight):
    closure_flight.environment.faults.start("tanker_lost")
    assert "retry: tanker_late" in list_events(fly_for(closure_flight, 2.0))
    assert "breakaway: tanker_stale" in list_events(fly_for(closure_flight, 3.0))


def test_rule_4_closing_too_fast_is_aborted(closure_flight):
    surfaces = closure_flight.environment.autopilot.compute_surfaces
    closure_flight.environment.autopilot.compute_surfaces = lambda: surfaces()._replace(throttle=1.0)
    assert "retry: too_fast" in list_events(fly_for(closure_flight, 1.0))


def test_wall_clock_steps_change_no_command(monkeypatch):
    def commands():
        return [tick.output.command for tick in fly_for(Flight(UAV, "smooth", 1, "model"), 4.0)]

    expected, steps_s = commands(), iter([1.6e9, -3600.0] * 10_000)
    monkeypatch.setattr(time, "time", lambda: next(steps_s))
    assert commands() == expected


def test_the_manual_s_table_is_the_code_s():
    manual = (Path(__file__).parents[2] / "docs/safety.md").read_text()
    table = dict(re.findall(r"^\| `(\w+)` \|[^|]*\| ([\w ]+?) \|", manual, re.MULTILINE))
    assert table == {name: rule.action.name.lower().replace("_", " ") for name, rule in FAULT_RULES.items()}
