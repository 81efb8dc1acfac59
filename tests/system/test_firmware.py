"""Real firmware in lock-step. A test skips unless PROBELINK_ARDUPLANE or PROBELINK_PX4 names the binary it needs."""

import contextlib
import dataclasses
import json
import math
import os
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from probelink.hil.dynamics.tow import STEP_S
from probelink.hil.environment import SimulationEnvironment
from probelink.hil.firmware.autopilot import Firmware
from probelink.hil.lockstep import Flight, enable_steering
from probelink.hil.scenario import UAV
from probelink.hil.scenario_file import load_scenario
from probelink.onboard.config import LinkSettings
from probelink.onboard.controller import Controller
from probelink.onboard.core.messages import Command, Phase
from probelink.onboard.io.mavlink.autopilots import ARDUPLANE
from probelink.onboard.io.mavlink.codec import MavlinkReader, MavlinkWriter, mavlink
from probelink.onboard.io.mavlink.uplink import Uplink

BINARY = os.environ.get("PROBELINK_ARDUPLANE", "")
needs_firmware = pytest.mark.skipif(not BINARY, reason="PROBELINK_ARDUPLANE does not name an ArduPlane SITL binary")
PX4_BINARY = os.environ.get("PROBELINK_PX4", "")
needs_px4 = pytest.mark.skipif(not PX4_BINARY, reason="PROBELINK_PX4 does not name a PX4 SITL binary")
BINARIES = [
    pytest.param(BINARY, marks=needs_firmware, id="arduplane"),
    pytest.param(PX4_BINARY, marks=needs_px4, id="px4"),
]
TRIM = np.array([0.0, -3.1, 0.42])  # roll and pitch in degrees, and throttle
ROLL, PITCH, AIRSPEED, FORWARD, LATERAL, UPWARD, CLIMB = range(7)


class StepTestBench:
    """The nominal airframe in still air, in GUIDED mode, on a link with no delay."""

    def __init__(self, firmware):
        scenario = dataclasses.replace(UAV, uncertainty=UAV.uncertainty._replace(receiver_fraction=0.0))
        environment = SimulationEnvironment(scenario, "calm", 0, UAV.config, firmware)
        self.world, self.autopilot, self.received = environment.world, environment.autopilot, []
        self._uplink, self._reader, self._writer = Uplink(LinkSettings()), MavlinkReader(), MavlinkWriter(1, 191)
        self.autopilot.set_mode(mavlink.PLANE_MODE_GUIDED)
        self.fly(TRIM, 12.0)

    def fly(self, command, seconds):
        rows, self.received = [], []
        for step in range(round(seconds / STEP_S)):
            if command is not None and step % 2 == 0:
                setpoint = Command(*np.radians(command[:2]), command[2])
                self.autopilot.receive(self._uplink.pack_setpoint(ARDUPLANE, setpoint, 0.0))
            self.received += [(step * STEP_S, message) for message in self._reader.feed(self.autopilot.transmit())]
            before = self.world.motion.velocity_ned_mps
            motion = self.world.motion = self.world.airframe.step(self.autopilot.compute_surfaces(), (0.0, 0.0, 0.0))
            self.world.steps += 1
            north, east, down = np.subtract(motion.velocity_ned_mps, before) / STEP_S
            level = complex(north, east) / np.exp(1j * math.atan2(before[1], before[0]))
            attitude_deg = np.degrees(motion.attitude_rad[:2])
            rows.append((*attitude_deg, motion.airspeed_mps, level.real, level.imag, -down, -before[2]))
        return np.array(rows)

    def step(self, change, seconds):
        rest = self.fly(TRIM, 10.0)[-20:].mean(axis=0)
        return self.fly(TRIM + change, seconds) - rest

    def send_command(self, command, *parameters, z=0.0):
        four = (*parameters, 0, 0, 0, 0)[:4]
        self.autopilot.receive(
            self._writer.pack(mavlink.MAVLink_command_int_message(1, 1, 0, command, 0, 0, *four, 0, 0, z))
        )
        self.fly(TRIM, 0.1)
        return [message.result for _, message in self.received if message.get_type() == "COMMAND_ACK"]


@pytest.fixture(scope="module")
def real():
    with contextlib.closing((bench := StepTestBench(Firmware(BINARY))).autopilot):
        yield bench


@pytest.fixture(scope="module", params=["simulated", pytest.param("real", marks=needs_firmware)])
def either(request):
    return request.getfixturevalue("real") if request.param == "real" else StepTestBench(None)


def compute_rise_times_s(fraction):
    return [(np.argmax(fraction > level) + 1) * STEP_S for level in (0.1, 0.9)]


def matches_stock_sitl(measured, stock):
    print(np.round(measured, 2))
    return measured == pytest.approx(stock, rel=0.2)


@needs_firmware
def test_roll_step(real):
    change = real.step([5.0, 0.0, 0.0], 3.0) / 5.0
    fraction, lateral = change[:, ROLL], change[:, LATERAL]
    assert matches_stock_sitl(
        [*compute_rise_times_s(fraction), fraction.max() - 1, lateral[-1], lateral.max()], [0.16, 0.47, 0.2, 0.13, 0.21]
    )


@needs_firmware
def test_pitch_step(real):
    change = real.step([0.0, 3.0, 0.0], 3.0)
    fraction, effects = change[:, PITCH] / 3.0, [change[:, UPWARD].max(), change[-1, CLIMB], change[-1, AIRSPEED]]
    assert matches_stock_sitl(
        [*compute_rise_times_s(fraction), fraction.max() - 1, *effects], [0.18, 0.47, 0.225, 3.4, 1.05, -0.7]
    )


@needs_firmware
def test_throttle_step(real):
    change = real.step([0.0, 0.0, 0.1], 10.0)
    speed, effects = change[:, AIRSPEED], [change[:, FORWARD].max(), change[-1, AIRSPEED], change[:, CLIMB].max()]
    assert matches_stock_sitl([*compute_rise_times_s(speed / speed[-1]), *effects], [0.4, 3.6, 1.1, 2.2, 0.35])


@needs_firmware
def test_accelerometers_are_no_later_than_on_an_aircraft(real):
    real.fly(TRIM, 10.0)
    real.send_command(mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, mavlink.MAVLINK_MSG_ID_HIGHRES_IMU, 20_000)
    upward_mps2 = real.fly(TRIM + np.array([0.0, 3.0, 0.0]), 1.0)[:, UPWARD]
    samples = [(time_s, -message.zacc) for time_s, message in real.received if message.get_type() == "HIGHRES_IMU"]
    times_s, measured_mps2 = np.transpose(samples)
    delays_s, true_times_s = np.arange(-0.05, 0.1, 0.005), STEP_S * (np.arange(len(upward_mps2)) + 0.5)
    errors = [np.std(measured_mps2 - np.interp(times_s - delay_s, true_times_s, upward_mps2)) for delay_s in delays_s]
    assert 0.0 <= delays_s[np.argmin(errors)] < 0.035


def test_both_autopilots_give_the_same_answers(either):
    interval, mode = mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, mavlink.MAV_CMD_DO_SET_MODE
    speed, heading = mavlink.MAV_CMD_GUIDED_CHANGE_SPEED, mavlink.MAV_CMD_GUIDED_CHANGE_HEADING
    for command, expected in [
        ((interval, mavlink.MAVLINK_MSG_ID_ATTITUDE_QUATERNION, 40_000), "ACCEPTED"),
        ((interval, mavlink.MAVLINK_MSG_ID_ATTITUDE_QUATERNION, 5_000), "DENIED"),
        ((interval, mavlink.MAVLINK_MSG_ID_ODOMETRY, 40_000), "DENIED"),
        ((speed, 0, 22.0), "ACCEPTED"),
        ((speed, 0, 5.0), "FAILED"),
        ((speed, 1, 22.0), "DENIED"),
        ((heading, 0, 360.0, 2.0), "DENIED"),
        ((mavlink.MAV_CMD_GUIDED_CHANGE_ALTITUDE,), "DENIED"),
        ((mode, 1, 99), "FAILED"),
        ((mode, 1, mavlink.PLANE_MODE_CRUISE), "ACCEPTED"),
        ((speed, 0, 22.0), "FAILED"),
        ((mavlink.MAV_CMD_USER_1,), "UNSUPPORTED"),
        ((mode, 1, mavlink.PLANE_MODE_GUIDED), "ACCEPTED"),
    ]:
        assert either.send_command(*command) == [getattr(mavlink, f"MAV_RESULT_{expected}")], command


def test_both_autopilots_echo_a_command_at_once_and_hold_it_for_guided_timeout(either):
    either.send_command(mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, mavlink.MAVLINK_MSG_ID_NAV_CONTROLLER_OUTPUT, 40_000)
    either.fly(TRIM + np.array([2.0, 1.0, 0.0]), 0.02)
    either.fly(None, 3.5)
    echoes = [(time_s, message) for time_s, message in either.received if message.get_type() == "NAV_CONTROLLER_OUTPUT"]
    held_s = [time_s for time_s, message in echoes if abs(message.nav_roll - 2.0) + abs(message.nav_pitch + 2.1) < 0.05]
    assert held_s[0] < 0.06 and held_s[-1] == pytest.approx(1.0, abs=0.06)


@contextlib.contextmanager
def open_flight(firmware, link=None):
    flight = Flight(
        UAV, "smooth", 1, "model", enable_steering(replace(UAV.config, link=link or LinkSettings())), firmware
    )
    with contextlib.closing(flight.environment.autopilot):
        yield flight


def fly_to_closure(flight):
    while flight.tick().output.phase is not Phase.CLOSURE or flight.world.approach.range_m > 1.5:
        assert flight.world.time_s < 60.0


@needs_firmware
@pytest.mark.parametrize("binary", BINARIES)
def test_field_docking_behind_a_firmware_tanker(binary):
    flight = Flight(load_scenario("field"), "smooth", 1, "model", None, Firmware(binary, tanker_binary=BINARY))
    with contextlib.closing(autopilot := flight.environment.autopilot):
        ticks = list(flight.ticks())
    assert flight.score.captured and not flight.score.unsafe
    assert autopilot.tanker.station.mode == mavlink.PLANE_MODE_AUTO
    assert 3.5 < sum(len(tick.input.tanker_locations) for tick in ticks) / ticks[-1].input.now_s < 5.0
    assert not [note for tick in ticks for note in tick.input.notes if note.startswith(("refused", "line noise"))]


@pytest.mark.parametrize("binary", BINARIES)
@pytest.mark.parametrize(
    ("fault", "duration_s", "expected_event", "expected_modes"),
    [
        ("link_cut", math.inf, "fault: telemetry_stale", ("GUIDED", "Position")),
        ("link_gone", 2.0, "handed back", ("CRUISE", "Position")),
        ("rc_lost", math.inf, "breakaway: autopilot_failsafe", ("RTL", "Auto")),
        ("fence_breach", math.inf, "released: the flight mode changed", ("RTL", "Auto")),
        ("pilot_takes_over", math.inf, "released: the flight mode changed", ("CRUISE", "Altitude")),
    ],
)
def test_fault_during_closure_is_safe(binary, fault, duration_s, expected_event, expected_modes):
    modes = {"CRUISE": 7, "RTL": 11, "GUIDED": 15, "Altitude": 2, "Position": 3, "Auto": 4}
    with open_flight(Firmware(binary)) as flight:
        fly_to_closure(flight)
        flight.environment.faults.start(fault, duration_s)
        events = [event for _ in range(25 * 50) for event in flight.tick().output.events]
    assert expected_event in events and not flight.score.unsafe and flight.world.approach.range_m > 5.0
    assert flight.environment.autopilot.mode == modes[expected_modes[binary == PX4_BINARY]]


@needs_px4
def test_px4_unused_streams_are_turned_off():
    with open_flight(Firmware(PX4_BINARY)) as flight:
        byte_counts = [flight.tick() and flight.controller.telemetry.received_byte_count for _ in range(8 * 50)]
    assert (byte_counts[-1] - byte_counts[-101]) / 2.0 < 9000  # bytes a second; about 20,000 by default
    assert flight.controller.telemetry.skipped_byte_count == 0


@needs_px4
def test_unknown_px4_parameter_is_named(cli, tmp_path):
    (path := tmp_path / "mine.params").write_text("1\t1\tNO_SUCH_NAME\t1\t6\n")
    result = cli("campaign", "--runs", 1, "--workers", 1, "--firmware", PX4_BINARY, "--parameters", path)
    assert result.exit_code == 1 and "NO_SUCH_NAME" in result.output


@needs_firmware
def test_signed_docking_with_other_system_ids_reaches_the_ground_station(tmp_path):
    (tmp_path / "key").write_text("5a" * 32)
    link = LinkSettings(system_id=7, tanker_system_id=9, signing_key_file=str(tmp_path / "key"))
    with open_flight(Firmware(BINARY), link) as flight:
        assert flight.world.approach.range_m >= 21.0
        station, events, on_ground = flight.environment.autopilot.station, [], []
        while "handed back" not in events and flight.world.time_s < 60.0:
            events += flight.tick().output.events
            on_ground += [message for message in station.messages if message.get_srcComponent() == 191]
            station.messages.clear()
        ranges_m = [flight.tick() and flight.world.approach.range_m for _ in range(20 * 50)]
    assert flight.score.first_attempt and not flight.score.unsafe and min(ranges_m) > 10.0
    assert flight.environment.autopilot.mode == mavlink.PLANE_MODE_CRUISE
    assert not [event for event in events if event.startswith(("refused", "dropped", "line noise"))]
    assert {"PL hold: latched (steering)", "PL_RANGE", "PL_PHASE"} <= {
        getattr(m, "text", getattr(m, "name", "")) for m in on_ground
    }


@needs_firmware
def test_firmware_with_a_key_obeys_a_restarted_runtime_only_if_it_has_the_key(tmp_path):
    (tmp_path / "key").write_text("5a" * 32)
    with open_flight(Firmware(BINARY), LinkSettings(signing_key_file=str(tmp_path / "key"))) as flight:
        for config, mode, obeyed in [(flight.config, 15, True), (UAV.config, 7, False), (flight.config, 7, True)]:
            flight.controller = Controller(replace(config, control=UAV.config.control))
            for _ in range(60):  # it takes its timestamp from the autopilot's first frame
                flight.tick()
            flight.environment.send(flight.controller.uplink.pack_mode_request(mode))
            for _ in range(10):
                flight.tick()
            assert (flight.environment.autopilot.mode == mode) is obeyed


@pytest.mark.parametrize("firmware", [None, pytest.param(Firmware(BINARY), marks=needs_firmware)])
def test_after_silence_during_closure_the_autopilot_falls_back_from_the_tanker(firmware):
    with open_flight(firmware) as flight:
        fly_to_closure(flight)
        distances_m = [flight.environment.step() or flight.world.approach.tanker_distance_m for _ in range(2000)]
    assert min(distances_m) > 10.0 and flight.world.approach.range_m > 5.0


def test_speed_target_never_exceeds_own_or_tanker_airspeed():
    with open_flight(None) as flight:
        reader, send, excesses_mps = MavlinkReader(), flight.environment.send, []

        def intercept_uplink(data):
            for message in reader.feed(data):
                if getattr(message, "command", 0) == mavlink.MAV_CMD_GUIDED_CHANGE_SPEED:
                    excesses_mps.append(message.param2 - min(flight.world.motion.airspeed_mps, UAV.airspeed_mps))
            send(data)

        flight.environment.send = intercept_uplink
        for _ in range(30 * 50):
            flight.tick()
    assert len(excesses_mps) > 30 and max(excesses_mps) < 1.0  # the airspeed sensor's error, and the gusts
    assert np.median(excesses_mps) < -1.5


def test_stream_is_requested_again_after_reboot():
    with open_flight(None) as flight:
        before = [flight.tick() for _ in range(50)]
        flight.environment.autopilot.reboot()
        after = [flight.tick() for _ in range(200)]
    assert before[-1].output.tracks and sum(len(tick.input.switches) for tick in after[-50:]) == 10


@needs_firmware
def test_campaign_applies_user_parameters_and_leaves_no_process(cli, tmp_path):
    (tmp_path / "reversed.parm").write_text("SERVO2_REVERSED,1\r\n")
    campaign = "campaign", "--runs", 1, "--workers", 1, "--firmware", BINARY
    assert json.loads(cli(*campaign, "--json").stdout)["first_attempt"] == 1
    assert "flew into the ground" in cli(*campaign, "--parameters", tmp_path / "reversed.parm").output
    children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    assert sum(Path(f"/proc/{pid}/exe").resolve() == Path(BINARY).resolve() for pid in children) <= 1  # `real`


@pytest.mark.parametrize(
    ("content", "mode", "scenario", "cause"),
    [
        ("", 0o644, "uav", "not an executable"),
        ("firmware for a flight controller", 0o755, "uav", "built for SITL"),
        ("#!/bin/sh\necho no such model\nexit 3", 0o755, "uav", "stopped with status 3; last output: no such model"),
        ("", 0o755, "jet", "uav aircraft only"),
    ],
)
def test_unusable_firmware_is_rejected_with_the_cause(cli, tmp_path, content, mode, scenario, cause):
    (binary := tmp_path / "arduplane").write_text(content)
    binary.chmod(mode)
    result = cli("campaign", "--runs", 1, "--workers", 1, "--scenario", scenario, "--firmware", binary)
    assert result.exit_code == 1 and cause in result.output
