"""ArduPlane SITL, through its JSON physics interface."""

from __future__ import annotations

import math
import socket
import struct
from collections.abc import Mapping, Sequence

from probelink.hil.dynamics.airframe import Surfaces
from probelink.hil.dynamics.tow import STEP_S
from probelink.hil.firmware.sitl import LOOPBACK, PhysicsFrame, Sitl
from probelink.hil.sensors.navigation import METRES_PER_DEGREE, ORIGIN_DEG
from probelink.onboard.common.files import write_atomically
from probelink.onboard.io.mavlink.autopilots import ARDUPLANE

UNLIMITED_SPEEDUP = "10000"
DEFAULT_LOOP_RATE_HZ = 50.0
ACCELEROMETER_RATE_HZ, DEFAULT_ACCELEROMETER_CUTOFF_HZ = 1000.0, 20.0
UNUSED_PORTS = (5, 6, 7, 8)  # each would listen on every interface
FAILSAFE_THROTTLE_US = 900  # many receivers signal the loss of their transmitter by a pulse under THR_FS_VALUE

_SERVOS = struct.Struct("<H2xI4H")  # magic, frame count, then aileron, elevator, throttle and rudder in microseconds
_SERVO_MAGICS = (18458, 29569)  # for 16 and 32 channels
# SITL's parser is not a general one: it needs each vector's bracket right after the colon.
_STATE = (
    '\n{"timestamp":%.9f,"imu":{"gyro":[%.6f,%.6f,%.6f],"accel_body":[%.5f,%.5f,%.5f]},"position":[%.4f,%.4f,%.4f],'
    '"attitude":[%.6f,%.6f,%.6f],"velocity":[%.4f,%.4f,%.4f],"airspeed":%.3f,"rc":{%s}}\n'
)
# SITL converts metres to degrees on a sphere, and the simulator on the ellipsoid: 1.5 m apart in each kilometre.
_SPHERE_M_PER_DEGREE = 111_318.845
_NORTH_SCALE = _SPHERE_M_PER_DEGREE / METRES_PER_DEGREE[0]
_EAST_SCALE = _SPHERE_M_PER_DEGREE * math.cos(math.radians(ORIGIN_DEG[0])) / METRES_PER_DEGREE[1]


class ArduPlaneSitl(Sitl):
    autopilot = ARDUPLANE
    rc_channel_count = 12  # all that the physics interface carries

    def _connect(self, parameters: Mapping[str, float]) -> None:
        self._physics, self._frame_count, self._rc = self._bind_socket(socket.SOCK_DGRAM), -1, ""
        # It needs IMU samples at about twice its loop rate.
        self.frames_per_step = math.ceil(2.0 * parameters.get("SCHED_LOOP_RATE", DEFAULT_LOOP_RATE_HZ) * STEP_S)
        rate_hz = self.frames_per_step / STEP_S
        # SITL designs this filter for ACCELEROMETER_RATE_HZ, and runs it at the physics rate. Unscaled, 20 Hz would
        # act as 4 Hz, and delay the accelerometers by 56 ms where an aircraft's are 11 ms late.
        cutoff_hz = (
            parameters.get("INS_ACCEL_FILTER", DEFAULT_ACCELEROMETER_CUTOFF_HZ) * ACCELEROMETER_RATE_HZ / rate_hz
        )
        parameters = {**parameters, "SIM_RATE_HZ": rate_hz, "INS_ACCEL_FILTER": round(cutoff_hz)}
        lines = (f"{name} {value:.10g}\n" for name, value in parameters.items())
        write_atomically(self._directory / "defaults.parm", "".join(lines))
        arguments = [str(self._binary.resolve()), "--model", "JSON", "--defaults", "defaults.parm"]
        arguments += ["--home", f"{ORIGIN_DEG[0]},{ORIGIN_DEG[1]},0,0", "--speedup", UNLIMITED_SPEEDUP]
        arguments += ["--sim-address", LOOPBACK, "--sim-port-out", str(self._physics.getsockname()[1])]
        arguments += ["--sysid", str(self.system_id), "--rc-in-port", "0"]
        for index, port in enumerate((self.ground_port, self.telem1_port, self.telem2_port)):
            arguments += [f"--serial{index}", f"uart:{port.path}"]
        self._start_process(arguments + [word for index in UNUSED_PORTS for word in (f"--serial{index}", "none:")])
        self._receive_servo_outputs()

    def set_transmitter(self, pulses_us: Sequence[int], is_on: bool = True) -> None:
        pulses_us = [*pulses_us[:2], pulses_us[2] if is_on else FAILSAFE_THROTTLE_US, *pulses_us[3:]]
        channels = enumerate(pulses_us[: self.rc_channel_count], start=1)
        self._rc = ",".join(f'"rc_{channel}":{pulse_us}' for channel, pulse_us in channels)

    def exchange_frame(self, step_s: float, frame: PhysicsFrame) -> None:
        self.time_s += step_s
        rates, force, (north_m, east_m, down_m), attitude, velocity, airspeed_mps = frame
        # SITL truncates each step to whole microseconds, so rounding must never leave one just short.
        stamp_s = self.time_s * (1.0 + 1e-7 / step_s)
        position = north_m * _NORTH_SCALE, east_m * _EAST_SCALE, down_m
        state = _STATE % (stamp_s, *rates, *force, *position, *attitude, *velocity, airspeed_mps, self._rc)
        self._physics.sendto(state.encode(), self._peer)
        self._receive_servo_outputs()

    def _receive_servo_outputs(self) -> None:
        while True:
            packet, peer = self._receive_packet(self._physics)
            magic, count, aileron, elevator, throttle, rudder = _SERVOS.unpack_from(packet.ljust(_SERVOS.size))
            if magic in _SERVO_MAGICS and count > self._frame_count:  # it repeats a packet that is not answered
                self._frame_count, self._peer = count, peer
                roll, pitch, yaw = (aileron - 1500) / 500, (elevator - 1500) / 500, (rudder - 1500) / 500
                self.servo_outputs = Surfaces(roll, pitch, yaw, max(throttle - 1000, 0) / 1000)
                return
