"""The autopilot's parameters that bear on docking: what each must be, and reading them one at a time.

A request for the whole list would slow ArduPlane's telemetry fourfold. Nothing here ever sets a parameter.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

from probelink.onboard.config import Config
from probelink.onboard.io.mavlink.autopilots import PX4, Autopilot
from probelink.onboard.preflight.results import CheckResult, CheckStatus, create_check_result

MAX_STREAM_LOOP_FRACTION = 0.8
# Long enough for the supervisor to take over from a hung control process. At 2 m/s, 1 s of silence is 2 m.
COMMAND_TIMEOUT_RANGE_S = (0.8, 1.0)
CRUISE_HOLDS_TRIM_SPEED = 1 << 3
RAPID_READ_INTERVAL_S, SLOW_READ_INTERVAL_S = 0.015, 0.25  # between requests
MAX_RAPID_ROUNDS = 8  # then an autopilot that does not answer is asked slowly
# An optional parameter is absent once this many requests that were sent after its own have been answered.
ABSENCE_ROUND_COUNT = 4
MIN_RC_FAILSAFE_DELAY_S = 10.0  # the breakaway opens 20 m in this time
CRUISE_EXCESS_MPS = 1.0
MIN_ACCELEROMETER_CUTOFF_HZ = 10.0  # a delay of 23 ms; with 56 ms the reference UAV oscillates
# After a link cut the autopilot holds an airspeed, and so moves with the gusts. It must be this far under the tanker's.
FALLBACK_MARGIN_MPS = 3.0
FALLBACK_MINIMUM_NAMES = ("AIRSPEED_MIN", "FW_AIRSPD_MIN")
PX4_MAX_AIRSPEED_TIME_CONSTANT_S = 5.0  # the default; TECS slows at the airspeed error divided by it
PX4_WEIGHT_NAMES, PX4_WEIGHT_RATIO_RANGE = ("WEIGHT_GROSS", "WEIGHT_BASE"), (0.5, 2.0)
PX4_OFFBOARD_RC_EXCEPTION, PX4_STICK_SETS_AIRSPEED = 1 << 2, 1 << 1
PX4_SWITCHES = ("KILL", "TERM", "ARM", "RETURN", "LOITER", "OFFB", "TRANS", "GEAR", "PAY")
TOLERANCE = 1e-4


class ParameterRule(NamedTuple):
    name: str
    is_satisfied: Callable[[float], bool]
    fix: str
    failure_status: CheckStatus = "fail"
    optional: bool = False  # some firmware lacks it


def _create_minimum_rule(name: str, minimum: float, key: str, failure_status: CheckStatus = "fail") -> ParameterRule:
    return ParameterRule(
        name,
        lambda value: value >= minimum - TOLERANCE,
        f"set it to {minimum:g} or more, or change {key}",
        failure_status,
    )


def _create_maximum_rule(name: str, maximum: float, key: str, failure_status: CheckStatus = "fail") -> ParameterRule:
    return ParameterRule(
        name,
        lambda value: value <= maximum + TOLERANCE,
        f"set it to {maximum:g} or less, or change {key}",
        failure_status,
    )


def _create_timeout_rule(name: str, optional: bool = False) -> ParameterRule:
    fix = f"set it to {COMMAND_TIMEOUT_RANGE_S[1]:g}: the last command is flown for this long if the link is cut"
    return ParameterRule(
        name,
        lambda seconds: COMMAND_TIMEOUT_RANGE_S[0] <= seconds <= COMMAND_TIMEOUT_RANGE_S[1],
        fix,
        optional=optional,
    )


def _create_channel_rule(name: str, channels: dict[str, int], optional: bool = False) -> ParameterRule:
    fix = f"it is also {' or '.join(channels)}; give each its own switch"
    return ParameterRule(name, lambda channel: channel not in channels.values(), fix, optional=optional)


def _compute_indicated_airspeed_mps(config: Config) -> float:
    return config.airframe.airspeed_mps / config.airframe.true_per_indicated


def _create_cruise_rule(name: str, config: Config, margin_mps: float = 0.0) -> ParameterRule:
    indicated_mps = _compute_indicated_airspeed_mps(config)
    max_mps = math.floor(10.0 * (indicated_mps - margin_mps)) / 10.0
    fix = f"set it to {max_mps:g} or less, or the aircraft catches the tanker up after the hand-back"
    return ParameterRule(name, lambda airspeed_mps: airspeed_mps <= indicated_mps + CRUISE_EXCESS_MPS, fix)


def _list_arduplane_rules(config: Config) -> list[ParameterRule]:
    limits, channels = config.limits, config.link.switch_channels
    slew_percent = 100.0 * limits.throttle_rate_per_s
    return [
        _create_minimum_rule(
            "SCHED_LOOP_RATE", math.ceil(config.link.telemetry_hz / MAX_STREAM_LOOP_FRACTION), "link.telemetry_hz"
        ),
        _create_minimum_rule("ROLL_LIMIT_DEG", limits.roll_deg, "limits.roll_deg"),
        _create_minimum_rule("PTCH_LIM_MAX_DEG", limits.pitch_max_deg, "limits.pitch_max_deg"),
        _create_maximum_rule("PTCH_LIM_MIN_DEG", limits.pitch_min_deg, "limits.pitch_min_deg"),
        _create_minimum_rule("THR_MAX", 100.0 * limits.throttle_max, "limits.throttle_max"),
        _create_maximum_rule("THR_MIN", 100.0 * limits.throttle_min, "limits.throttle_min"),
        ParameterRule(
            "TRIM_THROTTLE", lambda percent: percent > 1, "set it to the cruise throttle, or ours is ignored"
        ),
        _create_timeout_rule("GUIDED_TIMEOUT", optional=True),
        _create_channel_rule("FLTMODE_CH", channels),
        ParameterRule("THR_FAILSAFE", lambda enabled: enabled == 1, "set it to 1, or RC loss starts no failsafe"),
        ParameterRule(
            "FS_SHORT_ACTN", lambda action: action in (0, 3), "set it to 0, or RC loss pre-empts the breakaway"
        ),
        ParameterRule(
            "FS_LONG_ACTN", lambda action: action != 0, "set it to 1 (RTL), or GUIDED flies on after RC loss"
        ),
        ParameterRule(
            "FS_LONG_TIMEOUT",
            lambda seconds: seconds >= MIN_RC_FAILSAFE_DELAY_S,
            f"set it to {MIN_RC_FAILSAFE_DELAY_S:g} or more, or the failsafe pre-empts the breakaway",
        ),
        ParameterRule(
            "FENCE_ACTION",
            lambda action: action not in (6, 7),
            "set it to 1 (RTL): our commands would override a return in GUIDED",
            optional=True,
        ),
        ParameterRule(
            "Q_GUIDED_MODE", lambda vtol: vtol == 0, "set it to 0, or GUIDED starts VTOL flight", optional=True
        ),
        _create_cruise_rule("AIRSPEED_CRUISE", config),
        ParameterRule(
            "INS_ACCEL_FILTER",
            lambda cutoff_hz: cutoff_hz == 0 or cutoff_hz >= MIN_ACCELEROMETER_CUTOFF_HZ,
            f"set it to {MIN_ACCELEROMETER_CUTOFF_HZ:g} or more, or its delay makes the pitch oscillate",
            optional=True,
        ),
        *(
            ParameterRule(
                f"RC{channel}_OPTION",
                lambda action: action == 0,
                f"set it to 0, or change {key}",
                optional=channel > 16,
            )
            for key, channel in channels.items()
        ),
        ParameterRule(
            "THR_SLEWRATE",
            lambda percent: percent == 0 or percent >= slew_percent - TOLERANCE,
            f"set it to {slew_percent:g} or more, or lower limits.throttle_rate_per_s",
            "warn",
        ),
        ParameterRule(
            "STICK_MIXING", lambda kind: kind in (0, 3), "set it to 0, or the sticks add to our commands", "warn"
        ),
        ParameterRule("ARSPD_USE", lambda use: use > 0, "use an airspeed sensor: the stall guard relies on it", "warn"),
        _create_maximum_rule("AIRSPEED_MIN", config.airframe.min_airspeed_mps, "airframe.min_airspeed_mps", "warn"),
        *(
            ParameterRule(
                name, lambda degrees: degrees == 0, "set it to 0, or it is added to our pitch commands", "warn"
            )
            for name in ("PTCH_TRIM_DEG", "KFF_THR2PTCH")
        ),
        ParameterRule(
            "FLIGHT_OPTIONS",
            lambda bits: bool(int(bits) & CRUISE_HOLDS_TRIM_SPEED),
            "set bit 3, or the throttle stick sets the airspeed after the hand-back to CRUISE",
        ),
    ]


def _list_px4_rules(config: Config) -> list[ParameterRule]:
    channels = config.link.switch_channels
    return [
        ParameterRule("MAV_FWDEXTSP", lambda forward: forward == 1, "set it to 1, or our commands are dropped"),
        _create_timeout_rule("COM_OF_LOSS_T"),
        *(_create_channel_rule(name, channels) for name in ("RC_MAP_FLTMODE", "RC_MAP_FLAPS")),
        *(
            _create_channel_rule(f"RC_MAP_{name}_SW", channels, optional=name in ("TERM", "PAY"))
            for name in PX4_SWITCHES
        ),
        ParameterRule(
            "RC_MAP_FLTM_BTN",
            lambda bits: not any(int(bits) & 1 << (channel - 1) for channel in channels.values()),
            f"it includes {' or '.join(channels)}; give each its own switch",
        ),
        ParameterRule(
            "COM_OBL_RC_ACT", lambda action: action == 0, "set it to 0 (Position), which flies on after a link cut"
        ),
        ParameterRule(
            "COM_RCL_EXCEPT",
            lambda bits: bool(int(bits) & PX4_OFFBOARD_RC_EXCEPTION),
            "set bit 2, or RC loss pre-empts the breakaway",
        ),
        ParameterRule(
            "FW_POS_STK_CONF",
            lambda bits: not int(bits) & PX4_STICK_SETS_AIRSPEED,
            "clear bit 1, or the throttle stick sets the airspeed after the hand-back",
        ),
        _create_cruise_rule("FW_AIRSPD_TRIM", config, FALLBACK_MARGIN_MPS),
        *(ParameterRule(name, math.isfinite, "") for name in PX4_WEIGHT_NAMES),  # they scale FW_AIRSPD_TRIM
        ParameterRule("FW_USE_AIRSPD", lambda use: use == 1, "set it to 1, or Position mode holds no airspeed"),
        ParameterRule(
            "FW_WIND_ARSP_SC", lambda scale: scale == 0, "set it to 0, or wind raises the airspeed after a link cut"
        ),
        ParameterRule(
            "FW_T_TAS_TC",
            lambda seconds: seconds <= PX4_MAX_AIRSPEED_TIME_CONSTANT_S,
            f"set it to {PX4_MAX_AIRSPEED_TIME_CONSTANT_S:g} or less, or the aircraft slows too late after a link cut",
        ),
        ParameterRule(
            "FW_THR_SLEW_MAX",
            lambda rate_per_s: rate_per_s == 0 or rate_per_s >= 1,
            "set it to 0 (no limit) or 1, or the throttle closes too slowly after a link cut",
        ),
        _create_maximum_rule("FW_THR_MIN", config.limits.throttle_min, "limits.throttle_min"),
        _create_maximum_rule("FW_AIRSPD_MIN", config.airframe.min_airspeed_mps, "airframe.min_airspeed_mps", "warn"),
    ]


class ParameterChecker:
    """Reads every parameter at start-up and then polls slowly, so that a correction needs no restart."""

    def __init__(self, config: Config, autopilot: Autopilot) -> None:
        self.autopilot = autopilot
        self._rules = {
            rule.name: rule for rule in (_list_px4_rules if autopilot is PX4 else _list_arduplane_rules)(config)
        }
        self._timeout_name = "COM_OF_LOSS_T" if autopilot is PX4 else "GUIDED_TIMEOUT"
        # After a link cut PX4 flies its trim airspeed, and ArduPlane our target, which cannot be under its minimum.
        self.fallback_name = "FW_AIRSPD_TRIM" if autopilot is PX4 else "AIRSPEED_MIN"
        self._max_fallback_mps = _compute_indicated_airspeed_mps(config) - FALLBACK_MARGIN_MPS
        # It ends each round of requests. Answers come in order, so its answer shows that the round is complete.
        self._marker_name = next(iter(self._rules))
        self._names, self._queue = itertools.cycle(self._rules), list[str]()
        self._round_count = self._complete_round_count = 0
        self._due_s = -math.inf
        self._values: dict[str, float] = {}

    @property
    def cruise_airspeed_mps(self) -> float:
        return self.fallback_airspeed_mps if self.autopilot is PX4 else self._values.get("AIRSPEED_CRUISE", 0.0)

    @property
    def fallback_airspeed_mps(self) -> float:
        """The lowest indicated airspeed that the autopilot can hold after a link cut, or 0 if unknown."""
        values = self._values
        if self.autopilot is not PX4:
            return values.get(self.fallback_name, 0.0)
        gross_kg, base_kg = (values.get(name, 0.0) for name in PX4_WEIGHT_NAMES)
        weight_ratio = gross_kg / base_kg if gross_kg > 0.0 and base_kg > 0.0 else 1.0
        scale = math.sqrt(min(max(weight_ratio, PX4_WEIGHT_RATIO_RANGE[0]), PX4_WEIGHT_RATIO_RANGE[1]))
        min_mps = values.get("FW_AIRSPD_MIN", 0.0)
        return max(scale * values.get(self.fallback_name, 0.0), scale * min_mps, min_mps)

    def _check_fallback_airspeed(self, result: CheckResult) -> CheckResult:
        """`result` is that of the rule for `fallback_name`."""
        if (
            result.status == "fail"
            or (airspeed_mps := self.fallback_airspeed_mps) <= self._max_fallback_mps + TOLERANCE
        ):
            return result
        found = f"{result.found}, so trail only: it would fly {airspeed_mps:.1f} m/s after a link cut"
        fix = (
            f"lower that to {math.floor(10.0 * self._max_fallback_mps) / 10.0:g} m/s, or gusts carry it past the "
            "drogue; or raise the tanker's airspeed and airframe.airspeed_mps"
        )
        return CheckResult(result.check, "fail", found, fix, allows_trail=True)

    def _list_unresolved_names(self) -> list[str]:
        optional_are_absent = self._complete_round_count >= ABSENCE_ROUND_COUNT
        return [
            name
            for name, rule in self._rules.items()
            if name not in self._values and not (rule.optional and optional_are_absent)
        ]

    def get_next_request(self, now_s: float) -> str | None:
        """Returns the name of the parameter to request, or None if no request is due."""
        if now_s < self._due_s:
            return None
        if not self._queue and (unresolved := self._list_unresolved_names()):
            self._queue = [*(name for name in unresolved if name != self._marker_name), self._marker_name]
            self._round_count += 1
        is_rapid = bool(self._queue) and self._round_count <= MAX_RAPID_ROUNDS
        self._due_s = now_s + (RAPID_READ_INTERVAL_S if is_rapid else SLOW_READ_INTERVAL_S)
        return self._queue.pop(0) if self._queue else next(self._names)

    def add_value(self, name: str, value: float) -> None:
        if name in self._rules:
            self._values[name] = value
            # Capped, because a ground station's request for the same name is answered on this link too.
            self._complete_round_count = min(
                self._complete_round_count + (name == self._marker_name), self._round_count
            )

    def list_results(self) -> list[CheckResult]:
        values, results = self._values, []
        for name, rule in self._rules.items():
            if name in values:
                result = create_check_result(
                    name, rule.is_satisfied(values[name]), f"{values[name]:g}", rule.fix, rule.failure_status
                )
                if name == self._timeout_name and values[name] > COMMAND_TIMEOUT_RANGE_S[1]:
                    result = result._replace(found=f"{result.found}, so trail only", allows_trail=True)
                results.append(self._check_fallback_airspeed(result) if name == self.fallback_name else result)
        unresolved = self._list_unresolved_names()
        if unresolved:
            is_required = any(
                self._rules[name].failure_status == "fail" or name in FALLBACK_MINIMUM_NAMES for name in unresolved
            )
            status: CheckStatus = "fail" if is_required else "warn"
            fix = "check that the autopilot answers on this link; firmware before ArduPlane 4.5 has other names"
            results.append(CheckResult("parameters", status, f"no answer for {', '.join(unresolved)}", fix))
        if self._timeout_name not in (*values, *unresolved):
            found = "absent, so trail only: this firmware flies the last command for 3 s if the link is cut"
            fix = "upgrade to ArduPlane 4.7.0 or later, and set it to 1"
            results.append(CheckResult(self._timeout_name, "fail", found, fix, allows_trail=True))
        return results
