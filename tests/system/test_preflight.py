"""Preflight checks, in lock-step against the simulated autopilot."""

import shutil

import pytest
from msgspec.structs import replace

from probelink.hil.lockstep import Flight, enable_steering
from probelink.hil.scenario import UAV
from probelink.onboard.controller import Controller
from probelink.onboard.core.messages import Phase
from probelink.onboard.io.mavlink.autopilots import ARDUPLANE, PX4
from probelink.onboard.io.mavlink.codec import MavlinkReader, MavlinkWriter, mavlink
from probelink.onboard.preflight.parameters import ParameterChecker
from probelink.onboard.preflight.results import CheckResult, check_disk

UNSAFE_ARDUPLANE_VALUES = {
    "SCHED_LOOP_RATE": 30,
    "ROLL_LIMIT_DEG": 20,
    "PTCH_LIM_MAX_DEG": 10,
    "PTCH_LIM_MIN_DEG": -10,
    "THR_MAX": 75,
    "THR_MIN": 20,
    "TRIM_THROTTLE": 0,
    "GUIDED_TIMEOUT": 0.3,
    "FLTMODE_CH": 7,
    "RC7_OPTION": 153,
    "THR_FAILSAFE": 0,
    "FS_SHORT_ACTN": 1,
    "FS_LONG_ACTN": 0,
    "FS_LONG_TIMEOUT": 5,
    "FENCE_ACTION": 6,
    "Q_GUIDED_MODE": 1,
    "INS_ACCEL_FILTER": 4,
    "AIRSPEED_CRUISE": 25,
    "FLIGHT_OPTIONS": 0,
}
PX4_VALUES = {  # safe, unsafe
    "MAV_FWDEXTSP": (1, 0),
    "COM_OBL_RC_ACT": (0, 7),
    "COM_RCL_EXCEPT": (4, 0),
    "FW_POS_STK_CONF": (0, 2),
    "FW_AIRSPD_TRIM": (18, 25),
    "COM_OF_LOSS_T": (0.8, 1.5),
    "FW_USE_AIRSPD": (1, 0),
    "FW_WIND_ARSP_SC": (0, 0.5),
    "FW_T_TAS_TC": (5, 10),
    "FW_THR_SLEW_MAX": (0, 0.2),
    "FW_THR_MIN": (0, 0.3),
    "RC_MAP_FLTMODE": (5, 7),
    "RC_MAP_FLAPS": (0, 7),
    "RC_MAP_FLTM_BTN": (0, 64),
    **{f"RC_MAP_{name}_SW": (0, 7) for name in ("KILL", "TERM", "ARM", "RETURN", "LOITER", "OFFB")},
}


def create_flight(config=None, **parameters):
    flight = Flight(UAV, "calm", 0, "model", config)
    flight.environment.autopilot.parameters |= parameters
    return flight


def toggle_switch_until_steering(flight, duration_s):
    """Returns the events, or None once it steers."""
    events, end_s = [], flight.world.time_s + duration_s
    while (now_s := flight.world.time_s) < end_s:
        flight.environment.set_switch(now_s % 1.0 > 0.5)
        output = flight.tick().output
        events += output.events
        if output.steering:
            return None
    return events


def test_wrong_parameter_blocks_engagement_until_corrected():
    flight = create_flight(THR_MAX=75)
    events = toggle_switch_until_steering(flight, 4.0)
    assert "not engaged: preflight_failed" in events
    assert any(event.startswith("preflight THR_MAX: 75; set it to 100") for event in events)
    flight.environment.autopilot.parameters["THR_MAX"] = 100
    assert toggle_switch_until_steering(flight, 12.0) is None


def test_startup_failure_blocks_engagement():
    flight = create_flight()
    flight.controller = Controller(flight.config, [CheckResult("disk", "fail", "full")])
    assert toggle_switch_until_steering(flight, 3.0)
    assert toggle_switch_until_steering(create_flight(), 3.0) is None


def test_preflight_starts_failed():
    assert "preflight_failed" in Controller(UAV.config).tick(0.0, [])[0].output.faults


@pytest.mark.parametrize(("name", "expected_check"), [("TIMESYNC", "time sync"), ("SYS_STATUS", "SYS_STATUS")])
def test_message_that_falls_silent_fails_preflight(name, expected_check):
    flight = create_flight(UAV.config)
    assert "preflight_failed" not in [flight.tick() for _ in range(75)][-1].output.faults
    transmit = flight.environment.autopilot.transmit
    flight.environment.autopilot.transmit = lambda: b"".join(
        message.get_msgbuf() for message in MavlinkReader().feed(transmit()) if message.get_type() != name
    )
    assert "preflight_failed" in [flight.tick() for _ in range(175)][-1].output.faults
    results = flight.controller.preflight.list_results()
    assert [result.check for result in results if result.status == "fail"] == [expected_check]


def test_slow_telemetry_blocks_engagement():
    config = enable_steering(replace(UAV.config, link=replace(UAV.config.link, telemetry_hz=10.0)))
    events = toggle_switch_until_steering(create_flight(config), 4.0)
    assert any(event.startswith("preflight attitude rate: 10 Hz") for event in events)


@pytest.mark.parametrize("unanswered", [["THR_MAX"], ["AIRSPEED_MIN"], list(UNSAFE_ARDUPLANE_VALUES)])
def test_unanswered_parameter_blocks_engagement(unanswered):
    flight = create_flight()
    autopilot = flight.environment.autopilot
    create_value = autopilot._create_parameter_value
    autopilot._create_parameter_value = lambda name: (
        autopilot._create_heartbeat() if name in unanswered else create_value(name)
    )
    assert any("no answer for" in event for event in toggle_switch_until_steering(flight, 5.0))


def test_optional_parameter_answered_late_is_not_taken_as_absent():
    safe_values, parameters = create_flight().environment.autopilot.parameters, ParameterChecker(UAV.config, ARDUPLANE)
    request_count = 0
    for name in filter(None, (parameters.get_next_request(step / 50) for step in range(200))):
        request_count += name == "Q_GUIDED_MODE"
        if name != "Q_GUIDED_MODE" or request_count > 2:  # its first two answers are lost
            parameters.add_value(name, (safe_values | {"Q_GUIDED_MODE": 1})[name])
        assert "fail" in {finding.status for finding in parameters.list_results()}


@pytest.mark.parametrize("timeout_s", [None, 3.0])
def test_slow_firmware_timeout_allows_trail_only(timeout_s):
    flight = create_flight(GUIDED_TIMEOUT=timeout_s)
    if timeout_s is None:
        del flight.environment.autopilot.parameters["GUIDED_TIMEOUT"]
    assert toggle_switch_until_steering(flight, 3.0) is None
    assert {flight.tick().output.phase for _ in range(1000)} == {Phase.TRAIL}
    assert flight.world.approach.range_m == pytest.approx(UAV.config.approach.trail_m, abs=1.5)
    (failure,) = [finding for finding in flight.controller.preflight.list_results() if finding.status == "fail"]
    assert "trail only" in failure.found and "set it to 1" in failure.fix


def test_build_without_guided_targets_allows_trail_only():
    flight = create_flight()
    autopilot, speed = flight.environment.autopilot, mavlink.MAV_CMD_GUIDED_CHANGE_SPEED
    execute = autopilot._execute_command
    autopilot._execute_command = lambda request: (
        mavlink.MAV_RESULT_UNSUPPORTED if request.command == speed else execute(request)
    )
    assert toggle_switch_until_steering(flight, 3.0) is None
    assert "firmware_timeout" in [flight.tick() for _ in range(50)][-1].output.faults
    (failure,) = [result for result in flight.controller.preflight.list_results() if result.status == "fail"]
    assert failure.check == "GUIDED_CHANGE_*" and failure.allows_trail


@pytest.mark.parametrize(
    ("autopilot", "name", "value"),
    [(ARDUPLANE, "RC8_OPTION", 153), (ARDUPLANE, "FLTMODE_CH", 8), (PX4, "RC_MAP_KILL_SW", 8)],
)
def test_limit_channel_must_have_no_other_function(autopilot, name, value):
    parameters = ParameterChecker(replace(UAV.config, link=replace(UAV.config.link, limit_channel=8)), autopilot)
    parameters.add_value(name, value)
    (result,) = [result for result in parameters.list_results() if result.check == name]
    assert result.status == "fail" and "link.limit_channel" in result.fix


def test_played_back_telemetry_does_not_engage():
    flight, controller = create_flight(), Controller(enable_steering(UAV.config))
    receive, control = flight.controller.telemetry.receive, flight.control
    flight.controller.telemetry.receive = lambda data, time_s: (
        receive(data, time_s),
        controller.telemetry.receive(data, time_s + 0.123),
    )
    outputs = []
    flight.control = lambda now_s, reports: (
        outputs.append(
            controller.tick(now_s + 0.123, [replace(r, time_s=r.time_s + 0.123) for r in reports])[0].output
        ),
        control(now_s, reports),
    )[1]
    assert toggle_switch_until_steering(flight, 3.0) is None
    assert [flight.tick() for _ in range(20)] and not any(output.steering for output in outputs)
    assert "not engaged: preflight_failed" in [event for output in outputs for event in output.events]


def list_failures(autopilot, values):
    parameters = ParameterChecker(UAV.config, autopilot)
    for name, value in values.items():
        parameters.add_value(name, value)
    return [
        finding.check for finding in parameters.list_results() if finding.status == "fail" and finding.check in values
    ]


@pytest.mark.parametrize("name", UNSAFE_ARDUPLANE_VALUES)
def test_each_unsafe_arduplane_parameter_fails(name):
    values = create_flight().environment.autopilot.parameters | {name: UNSAFE_ARDUPLANE_VALUES[name]}
    assert list_failures(ARDUPLANE, values) == [name]


@pytest.mark.parametrize("name", PX4_VALUES)
def test_each_unsafe_px4_parameter_fails(name):
    assert list_failures(PX4, {key: values[key == name] for key, values in PX4_VALUES.items()}) == [name]


@pytest.mark.parametrize(
    ("autopilot", "values", "expected_allows_trail"),
    [
        (PX4, {"FW_AIRSPD_TRIM": 18.8, "WEIGHT_BASE": -1, "WEIGHT_GROSS": 3}, []),
        (PX4, {"FW_AIRSPD_TRIM": 19.5}, [True]),
        (PX4, {"FW_AIRSPD_TRIM": 18, "WEIGHT_BASE": 2, "WEIGHT_GROSS": 2.5}, [True]),
        (PX4, {"FW_AIRSPD_TRIM": 18, "FW_AIRSPD_MIN": 20}, [True]),
        (PX4, {"FW_AIRSPD_TRIM": 25}, [False]),
        (ARDUPLANE, {"AIRSPEED_MIN": 18.8}, []),
        (ARDUPLANE, {"AIRSPEED_MIN": 20}, [True]),
    ],
)
def test_airspeed_after_a_link_cut_must_be_under_the_tankers(autopilot, values, expected_allows_trail):
    parameters = ParameterChecker(UAV.config, autopilot)
    for item in values.items():
        parameters.add_value(*item)
    failures = [result for result in parameters.list_results() if result.status == "fail" and result.check in values]
    assert [failure.allows_trail for failure in failures] == expected_allows_trail


@pytest.mark.parametrize(("system_id", "value"), [(2, 75.0), (1, float("nan"))])
def test_foreign_or_nan_parameter_value_is_ignored(system_id, value):
    telemetry = Controller(UAV.config).telemetry
    telemetry.round_trip_time_s = 0.0
    telemetry.receive(
        MavlinkWriter(system_id, 1).pack(mavlink.MAVLink_param_value_message(b"THR_MAX", value, 9, 1, 0)), 0.0
    )
    assert not telemetry.parameter_values


@pytest.mark.parametrize(("free_bytes", "status"), [(10**8, "fail"), (10**10, "pass")])
def test_disk_space(tmp_path, monkeypatch, free_bytes, status):
    usage = shutil.disk_usage(tmp_path)._replace(free=free_bytes)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert check_disk(tmp_path / "not yet/flight.mcap").status == status
