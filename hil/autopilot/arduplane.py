"""A simulated ArduPlane: MAVLink bytes in and out, with the modes, refusals and timeouts of the real one."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from probelink.hil.autopilot.attitude_hold import AttitudeHold, slow_hold
from probelink.hil.autopilot.cruise import CruiseController
from probelink.hil.dynamics.airframe import Surfaces
from probelink.hil.dynamics.tow import STEP_S
from probelink.hil.dynamics.world import World
from probelink.hil.sensors.navigation import ReceiverSensors
from probelink.onboard.config import LinkSettings
from probelink.onboard.core.geometry.quaternions import convert_quaternion_to_euler
from probelink.onboard.core.messages import Command
from probelink.onboard.io.mavlink.autopilots import FULL_RUDDER_RAD, RUDDER_TYPE_MASK
from probelink.onboard.io.mavlink.codec import MavlinkReader, MavlinkWriter, mavlink
from probelink.onboard.io.mavlink.signing import load_signing

FIXED_COMMAND_TIMEOUT_S = 3.0  # of firmware without GUIDED_TIMEOUT
RC_FAILSAFE_TIMEOUT_S = 1.0  # RC_FS_TIMEOUT
FENCE_ACTION_DELAY_S = 0.2  # from a breach to RTL, as measured on ArduPlane 4.7.0 SITL
TAKEOVER_RETREAT_MPS = 3.0
# As the first-flight checklist sets them.
PARAMETERS = {
    "ROLL_LIMIT_DEG": 65,
    "PTCH_LIM_MAX_DEG": 25,
    "PTCH_LIM_MIN_DEG": -20,
    "THR_MAX": 100,
    "THR_SLEWRATE": 100,
    "GUIDED_TIMEOUT": 1,
    "FLTMODE_CH": 0,
    "THR_FAILSAFE": 1,
    "FS_LONG_ACTN": 1,
    "FS_LONG_TIMEOUT": 10,
    "FENCE_ACTION": 1,
    "ARSPD_USE": 1,
    "INS_ACCEL_FILTER": 20,
    "FLIGHT_OPTIONS": 8,
    **dict.fromkeys(("THR_MIN", "FS_SHORT_ACTN", "Q_GUIDED_MODE", "STICK_MIXING", "PTCH_TRIM_DEG", "KFF_THR2PTCH"), 0),
    **{f"RC{channel}_OPTION": 0 for channel in range(1, 17)},
}
ROLL_LIMIT_RAD, PITCH_LIMITS_RAD = math.radians(65.0), (math.radians(-20.0), math.radians(25.0))
MODES = (mavlink.PLANE_MODE_CRUISE, mavlink.PLANE_MODE_GUIDED)
ROLL, PITCH, RUDDER, THROTTLE = range(4)
AIRSPEED_LIMIT_FRACTIONS = (0.55, 1.36)  # AIRSPEED_MIN and AIRSPEED_MAX, over the cruising speed
ACCEPTED, DENIED, UNSUPPORTED, FAILED = 0, 2, 3, 4  # MAV_RESULT
GUIDED_CHANGES = [getattr(mavlink, f"MAV_CMD_GUIDED_CHANGE_{name}") for name in ("HEADING", "SPEED", "ALTITUDE")]
DEFAULT_STREAMS = (
    "HEARTBEAT",
    "LOCAL_POSITION_NED",
    "GLOBAL_POSITION_INT",
    "VFR_HUD",
    "RC_CHANNELS",
    "NAV_CONTROLLER_OUTPUT",
)
DEFAULT_INTERVAL_STEPS = {getattr(mavlink, f"MAVLINK_MSG_ID_{name}"): round(1.0 / STEP_S) for name in DEFAULT_STREAMS}
NEUTRAL_PULSES_US = (1500,) * 4 + (1000,) * 14


def extract_commands(messages: list[Any], setpoints: list[Command]) -> list[Any]:
    """Appends the attitude commands to `setpoints`. Returns the requests that the autopilot routes to the tanker."""
    requests = []
    for message in messages:
        message_type = message.get_type()
        if message_type == "SET_ATTITUDE_TARGET":
            roll_rad, pitch_rad, yaw_rad = convert_quaternion_to_euler(*message.q)
            rudder = yaw_rad / FULL_RUDDER_RAD if message.type_mask == RUDDER_TYPE_MASK else None
            setpoints.append(Command(roll_rad, pitch_rad, message.thrust, rudder))
        elif (message_type == "TIMESYNC" and message.tc1 == 0) or (
            message_type in ("COMMAND_LONG", "COMMAND_INT") and message.target_system != message.get_srcSystem()
        ):
            requests.append(message)
    return requests


class SimAutopilot:
    def __init__(self, world: World, rng: np.random.Generator, link: LinkSettings | None = None) -> None:
        link = link or world.scenario.config.link
        self._system_id, self.signing = link.system_id, load_signing(link.signing_key_file)
        self._world, self.sensors, self._cruise = world, ReceiverSensors(world, rng), CruiseController(world)
        hold = slow_hold(world.scenario.hold, world.truth.lag_factor)
        self._hold = AttitudeHold(hold, STEP_S, world.motion, world.airframe.trim_throttle)
        self._reader, self._writer = (
            MavlinkReader(),
            MavlinkWriter(link.system_id, mavlink.MAV_COMP_ID_AUTOPILOT1, self.signing),
        )
        self._outbox: list[Any] = []
        self._forced, self._forced_until_s = [0.0] * 4, [-math.inf] * 4  # each axis has its own timer
        self._demand = [0.0] * 4
        self._message_factories: dict[int, Callable[[], Any]] = {
            mavlink.MAVLINK_MSG_ID_HEARTBEAT: self._create_heartbeat,
            mavlink.MAVLINK_MSG_ID_SYS_STATUS: self._create_system_status,
            mavlink.MAVLINK_MSG_ID_ATTITUDE_QUATERNION: self.sensors.create_attitude_quaternion,
            mavlink.MAVLINK_MSG_ID_HIGHRES_IMU: self.sensors.create_highres_imu,
            mavlink.MAVLINK_MSG_ID_SCALED_IMU: self.sensors.create_scaled_imu,
            mavlink.MAVLINK_MSG_ID_LOCAL_POSITION_NED: self.sensors.create_local_position_ned,
            mavlink.MAVLINK_MSG_ID_GLOBAL_POSITION_INT: self.sensors.create_global_position_int,
            mavlink.MAVLINK_MSG_ID_VFR_HUD: lambda: self.sensors.create_vfr_hud(self._hold.throttle),
            mavlink.MAVLINK_MSG_ID_RC_CHANNELS: lambda: self.sensors.create_rc_channels(self._received_pulses_us),
            mavlink.MAVLINK_MSG_ID_NAV_CONTROLLER_OUTPUT: self._create_controller_output,
        }
        self._interval_steps = dict(DEFAULT_INTERVAL_STEPS)
        self.mode = mavlink.PLANE_MODE_CRUISE
        self.pulses_us = list(NEUTRAL_PULSES_US)  # the pilot's transmitter
        self._received_pulses_us, self._rc_time_s, self._long_failsafe = self.pulses_us.copy(), 0.0, False
        self.transmitter_on, self.fence_breached, self._fence_action_s = True, False, FENCE_ACTION_DELAY_S
        indicated_mps = world.scenario.airspeed_mps * world.indicated_per_true
        self.parameters: dict[str, float] = PARAMETERS | {
            "SCHED_LOOP_RATE": world.scenario.telemetry_limit_hz / 0.8,
            "TRIM_THROTTLE": 100.0 * world.airframe.trim_throttle,
            "AIRSPEED_CRUISE": indicated_mps,
            "AIRSPEED_MIN": AIRSPEED_LIMIT_FRACTIONS[0] * indicated_mps,
        }
        self.setpoints: list[Command] = []  # as they arrive, until the scorer has checked them

    @property
    def is_guided(self) -> bool:
        return bool(self.mode == mavlink.PLANE_MODE_GUIDED)

    def take_over(self) -> None:
        """The pilot selects CRUISE, and reduces the airspeed to drop back from the tanker."""
        self.set_mode(mavlink.PLANE_MODE_CRUISE)
        self._cruise.airspeed_mps = self._world.motion.airspeed_mps - TAKEOVER_RETREAT_MPS

    def set_mode(self, mode: int) -> None:
        if mode != self.mode:
            self.mode, self._forced_until_s = mode, [-math.inf] * 4
            self._cruise.hold_present_path()
            self._cruise.airspeed_mps = self.parameters["AIRSPEED_CRUISE"] / self._world.indicated_per_true
            if mode in (mavlink.PLANE_MODE_GUIDED, mavlink.PLANE_MODE_RTL):
                self._cruise.course_rad = None
            self._outbox.append(self._create_heartbeat())

    def close(self) -> None:
        """It holds nothing that needs closing, unlike real firmware."""

    def reboot(self) -> None:
        self.sensors.reboot()
        self._interval_steps = dict(DEFAULT_INTERVAL_STEPS)
        self.take_over()

    def receive(self, data: bytes) -> list[Any]:
        messages = self._reader.feed(data)
        if self.signing:
            messages = [message for message in messages if not self.signing.verify_signature(message)]
        for message in messages:
            if getattr(message, "target_system", 0) not in (0, self._system_id):
                continue
            match message.get_type():
                case "SET_ATTITUDE_TARGET":
                    self._apply_setpoint(message)
                case "COMMAND_LONG" | "COMMAND_INT":
                    result, sender = (
                        self._execute_command(message),
                        (message.get_srcSystem(), message.get_srcComponent()),
                    )
                    self._outbox.append(mavlink.MAVLink_command_ack_message(message.command, result, 0, 0, *sender))
                case "PARAM_REQUEST_READ" if message.param_id in self.parameters:
                    self._outbox.append(self._create_parameter_value(message.param_id))
                case "TIMESYNC" if message.tc1 == 0:
                    clock_ns = round(self.sensors.read_clock_s(self._world.time_s) * 1e9)
                    self._outbox.append(mavlink.MAVLink_timesync_message(clock_ns, message.ts1))
        return extract_commands(messages, self.setpoints)

    def transmit(self) -> bytes:
        self.update_failsafe()
        steps = self._world.steps
        due = [
            self._message_factories[message_id]()
            for message_id, interval in self._interval_steps.items()
            if steps % interval == 0
        ]
        messages, self._outbox = self._outbox + due, []
        return b"".join(map(self._writer.pack, messages))

    @property
    def _rc_failsafe(self) -> bool:
        return self._world.time_s - self._rc_time_s > RC_FAILSAFE_TIMEOUT_S

    def update_failsafe(self) -> None:
        """As in ArduPlane, RC_CHANNELS keeps its last values, and the long failsafe acts once."""
        if not self.fence_breached:
            self._fence_action_s = self._world.time_s + FENCE_ACTION_DELAY_S
        elif self._world.time_s > self._fence_action_s and self.parameters.get("FENCE_ACTION"):
            self._fence_action_s = math.inf
            self.set_mode(mavlink.PLANE_MODE_RTL)
        if self.transmitter_on:
            self._received_pulses_us, self._rc_time_s = self.pulses_us, self._world.time_s
            self._long_failsafe = False
        elif self._received_pulses_us is self.pulses_us:
            self._received_pulses_us = self.pulses_us.copy()
        elif self._world.time_s - self._rc_time_s > self.parameters["FS_LONG_TIMEOUT"] and not self._long_failsafe:
            self._long_failsafe = True
            if self.parameters["FS_LONG_ACTN"] or self.mode != mavlink.PLANE_MODE_GUIDED:
                self.set_mode(mavlink.PLANE_MODE_RTL)

    def _create_system_status(self) -> Any:
        rc_bit, fence_bit = mavlink.MAV_SYS_STATUS_SENSOR_RC_RECEIVER, mavlink.MAV_SYS_STATUS_GEOFENCE
        health_bits = rc_bit * (not self._rc_failsafe) | fence_bit * (not self.fence_breached)
        return mavlink.MAVLink_sys_status_message(rc_bit | fence_bit, rc_bit | fence_bit, health_bits, *[0] * 10)

    def _create_parameter_value(self, name: str) -> Any:
        return mavlink.MAVLink_param_value_message(
            name.encode(), self.parameters[name], mavlink.MAV_PARAM_TYPE_REAL32, len(self.parameters), 65_535
        )

    def compute_surfaces(self) -> Surfaces:
        now_s, until_s = self._world.time_s, self._forced_until_s
        self._cruise.integrate_speed_error()
        if now_s < min(until_s[ROLL], until_s[PITCH], until_s[THROTTLE]) and now_s >= until_s[RUDDER]:
            self._demand = [self._forced[ROLL], self._forced[PITCH], 0.0, self._forced[THROTTLE]]
        else:
            roll_rad, pitch_rad, throttle = self._cruise.compute_demand()
            own = roll_rad, pitch_rad, 0.0, throttle
            self._demand = [self._forced[axis] if now_s < until_s[axis] else own[axis] for axis in range(4)]
        roll_rad, pitch_rad, rudder, throttle = self._demand
        return self._hold.step(roll_rad, pitch_rad, throttle, rudder, self._world.motion)

    def _apply_setpoint(self, message: Any) -> None:
        roll_rad, pitch_rad, yaw_rad = convert_quaternion_to_euler(*message.q)
        if self.mode != mavlink.PLANE_MODE_GUIDED:
            return
        values = (
            min(max(roll_rad, -ROLL_LIMIT_RAD), ROLL_LIMIT_RAD),
            min(max(pitch_rad, PITCH_LIMITS_RAD[0]), PITCH_LIMITS_RAD[1]),
            min(max(yaw_rad / FULL_RUDDER_RAD, -1.0), 1.0),
            min(max(message.thrust, 0.0), 1.0),
        )
        # With bit 7 set, the three rate bits select angles instead.
        ignored = message.type_mask if message.type_mask & 0x80 else message.type_mask & 0x40
        timeout_s = self.parameters.get("GUIDED_TIMEOUT", FIXED_COMMAND_TIMEOUT_S)
        for axis, bit in enumerate((0x01, 0x02, 0x04, 0x40)):
            if not ignored & bit:
                self._forced[axis], self._forced_until_s[axis] = values[axis], self._world.time_s + timeout_s

    def _execute_command(self, message: Any) -> int:
        match message.command:
            case mavlink.MAV_CMD_DO_SET_MODE if message.param2 in MODES:
                self.set_mode(int(message.param2))
                return ACCEPTED
            case mavlink.MAV_CMD_SET_MESSAGE_INTERVAL:
                return self._set_interval(int(message.param1), message.param2 / 1e6)
            case command if command in GUIDED_CHANGES and self.mode == mavlink.PLANE_MODE_GUIDED:
                return self._change_target(message)
            case command if command in (*GUIDED_CHANGES, mavlink.MAV_CMD_DO_SET_MODE):
                return FAILED
        return UNSUPPORTED

    def _set_interval(self, message_id: int, interval_s: float) -> int:
        if (
            message_id not in self._message_factories
            or 0.0 < interval_s < 1.0 / self._world.scenario.telemetry_limit_hz
        ):
            return DENIED
        self._interval_steps.pop(message_id, None)
        if interval_s > 0.0:
            self._interval_steps[message_id] = max(round(interval_s / STEP_S), 1)
        elif interval_s == 0.0 and message_id in DEFAULT_INTERVAL_STEPS:
            self._interval_steps[message_id] = DEFAULT_INTERVAL_STEPS[message_id]
        return ACCEPTED

    def _change_target(self, message: Any) -> int:
        min_fraction, max_fraction = AIRSPEED_LIMIT_FRACTIONS
        match message.command:
            case mavlink.MAV_CMD_GUIDED_CHANGE_HEADING if 0.0 <= message.param2 < 360.0:
                self._cruise.course_rad = math.radians(message.param2)
            case mavlink.MAV_CMD_GUIDED_CHANGE_SPEED if message.param1 == 0:
                true_mps = message.param2 / self._world.indicated_per_true
                if not min_fraction <= true_mps / self._world.scenario.airspeed_mps <= max_fraction:
                    return FAILED
                self._cruise.airspeed_mps = true_mps
            case mavlink.MAV_CMD_GUIDED_CHANGE_ALTITUDE if getattr(message, "z", 0.0) not in (0.0, -1.0):
                self._cruise.altitude_m = message.z
            case _:
                return DENIED
        return ACCEPTED

    def _create_heartbeat(self) -> Any:
        flags = mavlink.MAV_MODE_FLAG_SAFETY_ARMED | mavlink.MAV_MODE_FLAG_CUSTOM_MODE_ENABLED
        return mavlink.MAVLink_heartbeat_message(
            mavlink.MAV_TYPE_FIXED_WING,
            mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA,
            flags,
            self.mode,
            mavlink.MAV_STATE_CRITICAL if self._rc_failsafe else mavlink.MAV_STATE_ACTIVE,
            3,
        )

    def _create_controller_output(self) -> Any:
        roll_deg, pitch_deg = math.degrees(self._demand[ROLL]), math.degrees(self._demand[PITCH])
        return mavlink.MAVLink_nav_controller_output_message(roll_deg, pitch_deg, 0, 0, 0, 0.0, 0.0, 0.0)
