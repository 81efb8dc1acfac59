"""One control tick: estimate, check, decide, guide, limit.

The same inputs always give the same outputs. Flight, simulation and replay all call `Core.tick`, and nothing else.
"""

from __future__ import annotations

import math

from msgspec.structs import replace

from probelink.onboard.core.autopilot_state import AutopilotState
from probelink.onboard.core.estimation.estimate import Estimate
from probelink.onboard.core.estimation.estimator import Estimator
from probelink.onboard.core.events import (
    CLEAR,
    Action,
    Inhibition,
    format_event,
    is_engagement_blocked,
    select_inhibition,
)
from probelink.onboard.core.geometry.frames import GRAVITY_MPS2
from probelink.onboard.core.guidance.docking_state_machine import DockingStateMachine
from probelink.onboard.core.guidance.guidance import Guidance
from probelink.onboard.core.messages import Command, Event, EventKind, Phase, TickInput, TickOutput, Track
from probelink.onboard.core.safety.breakaway import compute_open_loop_command
from probelink.onboard.core.safety.checks import SLOW_TELEMETRY_TIMEOUT_S, Checks, is_motion_fresh
from probelink.onboard.core.safety.clearance import ClearanceMonitor
from probelink.onboard.core.safety.engagement import EngagementStateMachine
from probelink.onboard.core.safety.limiter import limit_command
from probelink.onboard.core.safety.plausibility import PlausibilityFilter
from probelink.onboard.core.safety.trim import TrimFilter
from probelink.onboard.core.settings import Settings

LIMIT_ACTIONS = {"trail": Action.TRAIL_ONLY, "astern": Action.ABORT, "contact": Action.NONE}


def _is_finite(command: Command) -> bool:
    return math.isfinite(command.roll_rad + command.pitch_rad + command.throttle + (command.rudder or 0.0))


class Core:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._period_s = settings, 1.0 / settings.control.rate_hz
        self.estimator, self._checks, self.guidance = Estimator(settings), Checks(settings), Guidance(settings)
        self._engagement = EngagementStateMachine(settings.control.mode == "steer")
        self._state_machine = DockingStateMachine(settings)
        self._plausibility, self._clearance = PlausibilityFilter(settings.airframe), ClearanceMonitor(settings.airframe)
        self._autopilot, self.estimate = AutopilotState(), Estimate()
        self._last_tick_time_s: float | None = None
        self._applied_command, self._trim = Command(0.0, 0.0, 0.0), TrimFilter()
        self._closed_loop_time_s, self._floor_clearance_m = -math.inf, math.inf  # both of the last tick with a track
        self._fault_times_s: dict[str, float] = {}
        self._has_internal_fault = False

    @property
    def _has_rudder(self) -> bool:
        return self._autopilot.status.accepts_rudder and self._settings.uses_rudder

    def tick(self, inputs: TickInput) -> TickOutput:
        now_s, events = inputs.now_s, [Event(EventKind.NOTE, note) for note in inputs.notes]
        gap_s = self._period_s if self._last_tick_time_s is None else now_s - self._last_tick_time_s
        step_s, self._last_tick_time_s = min(gap_s, 2.0 * self._period_s), now_s
        engagement, state_machine = self._engagement, self._state_machine

        inputs = self._plausibility.filter_inputs(inputs, events)
        self._autopilot = self._autopilot.merge_inputs(inputs)
        track = self._update_estimate(inputs, events)
        faults = self._run_checks(inputs, gap_s, events)
        self._update_clearance(inputs, step_s, track)
        was_steering = engagement.steering
        request = engagement.update(now_s, inputs.switches, self._autopilot.status.guided, faults, events)
        if engagement.steering != was_steering and state_machine.phase is not Phase.STANDBY:
            state_machine.enter_phase(Phase.STANDBY, now_s, self.estimate, events)
        inhibition = self._select_inhibition(now_s)
        if self._update_phase(now_s, step_s, track, inhibition, events):
            request = engagement.hand_back(now_s, events)

        if not engagement.steering or not was_steering:
            self._follow_aircraft(inputs)
        requested = self._compute_command(now_s, step_s, track, inhibition, events)
        command = limit_command(requested, self._applied_command, self._settings.limits, step_s)
        self._record_command(now_s, command)
        self._update_trim(step_s, track)
        tracks, texts = [track] if track else [], list(map(format_event, events))
        return TickOutput(
            state_machine.phase,
            engagement.steering,
            command,
            self._trim.command,
            request,
            tracks,
            faults,
            texts,
            events,
        )

    def _update_estimate(self, inputs: TickInput, events: list[Event]) -> Track | None:
        """The drogue, or None when there is nothing to steer by."""
        if self._has_internal_fault:
            return None
        try:
            self.estimate = self.estimator.update(
                inputs, self._state_machine.drogue_is_free, self._engagement.steering, self._state_machine.needs_path
            )
            if self._trim.age_s:  # until then the throttle is unknown
                self.guidance.update_observer(self.estimate.motion, self._engagement.is_mode_confirmed)
        except Exception as error:  # in flight, even a bug must end in a breakaway
            self._latch_internal_fault(error, events)
            return None
        return self.estimate.track if is_motion_fresh(self.estimate, inputs.now_s) else None

    def _latch_internal_fault(self, error: Exception, events: list[Event]) -> None:
        self._has_internal_fault = True
        events.append(Event(EventKind.CORE_ERROR, repr(error)))

    def _run_checks(self, inputs: TickInput, gap_s: float, events: list[Event]) -> list[str]:
        faults, previous = self._checks.find_faults(inputs, self._autopilot, self.estimate, gap_s), self._fault_times_s
        if self._has_internal_fault:
            faults.append("core_fault")
        if faults != list(previous):
            self._fault_times_s = {name: previous.get(name, inputs.now_s) for name in faults}
            events += [Event(EventKind.FAULT_RAISED, name) for name in self._fault_times_s if name not in previous]
            events += [Event(EventKind.FAULT_CLEARED, name) for name in previous if name not in faults]
        return faults

    def _update_clearance(self, inputs: TickInput, step_s: float, track: Track | None) -> None:
        air_data = self._autopilot.air_data
        is_fresh = inputs.now_s - air_data.time_s < SLOW_TELEMETRY_TIMEOUT_S
        if self._state_machine.phase is Phase.BREAKAWAY:
            airspeed_mps = air_data.airspeed_mps if is_fresh else None
            self._clearance.update_breakaway(
                step_s, self.estimate if track else None, airspeed_mps, inputs.cruise_airspeed_mps
            )
        elif track and is_fresh:
            self._clearance.update_formation(step_s, self.estimate, air_data.airspeed_mps, inputs.cruise_airspeed_mps)

    def _select_inhibition(self, now_s: float) -> Inhibition:
        inhibition = select_inhibition(self._fault_times_s, now_s)
        if (
            self._engagement.steering
            and inhibition.action < Action.BREAKAWAY
            and not self._engagement.is_switch_on(now_s)
        ):
            return Inhibition(Action.BREAKAWAY, "switch off")
        for limit in (self._settings.approach.limit, self._autopilot.approach_limit):
            if LIMIT_ACTIONS[limit] > inhibition.action:
                inhibition = Inhibition(LIMIT_ACTIONS[limit], f"limited to {limit}")
        return inhibition

    def _update_phase(
        self, now_s: float, step_s: float, track: Track | None, inhibition: Inhibition, events: list[Event]
    ) -> bool:
        """True when the approach has ended, and the autopilot should have the aircraft back."""
        state_machine, estimate = self._state_machine, self.estimate
        if state_machine.phase is Phase.STANDBY:
            is_blocked = inhibition.action >= Action.BREAKAWAY or any(map(is_engagement_blocked, self._fault_times_s))
            if self._trim.age_s and not is_blocked:
                state_machine.start_approach(now_s, estimate, events)
        elif inhibition.action is Action.HAND_BACK:
            state_machine.enter_phase(Phase.STANDBY, now_s, estimate, events, inhibition.name)
            return True
        elif state_machine.phase is Phase.BREAKAWAY and self._clearance.is_clear(estimate.range_m if track else None):
            state_machine.enter_phase(Phase.STANDBY, now_s, estimate, events, CLEAR)
            return True
        elif inhibition.action is Action.BREAKAWAY and state_machine.phase is not Phase.BREAKAWAY:
            state_machine.enter_phase(Phase.BREAKAWAY, now_s, estimate, events, inhibition.name)
        else:
            state_machine.advance_phase(
                now_s, step_s, estimate, track, inhibition, self.guidance.predicted_miss_m, events
            )
        return False

    def _compute_command(
        self, now_s: float, step_s: float, track: Track | None, inhibition: Inhibition, events: list[Event]
    ) -> Command:
        state_machine, estimate = self._state_machine, self.estimate
        if state_machine.phase is Phase.STANDBY:
            return self._trim.command
        if track and estimate.motion:
            try:
                target = state_machine.compute_target(estimate, track, inhibition)
                may_use_rudder = self._has_rudder and "sideslip_high" not in self._fault_times_s
                command = self.guidance.compute_command(
                    estimate, estimate.motion, track, target, may_use_rudder, now_s, step_s
                )
                if self._has_rudder and not may_use_rudder:
                    command = replace(command, rudder=0.0)
                if not _is_finite(command):
                    raise FloatingPointError("guidance gave a command that is not finite")
            except Exception as error:
                self._latch_internal_fault(error, events)
            else:
                self._closed_loop_time_s = now_s
                self._floor_clearance_m = estimate.height_m - self._settings.limits.min_height_m
                if "airspeed_low" in self._fault_times_s:
                    return replace(command, throttle=max(command.throttle, self._trim.command.throttle))
                return command
        # A breakaway that was already under way has braked and descended.
        is_breakaway = state_machine.phase is Phase.BREAKAWAY
        start_s = (
            min(self._closed_loop_time_s, state_machine.entry_time_s) if is_breakaway else self._closed_loop_time_s
        )
        return compute_open_loop_command(
            self._trim.command, self._settings.airframe, now_s - start_s, self._floor_clearance_m
        )

    def _follow_aircraft(self, inputs: TickInput) -> None:
        """While the autopilot flies, commands start from what it is doing, so that engaging makes no step."""
        roll_rad, pitch_rad = self._applied_command.roll_rad, self._applied_command.pitch_rad
        if inputs.attitudes:
            roll_rad, pitch_rad, _ = inputs.attitudes[-1].roll_pitch_yaw_rad
        self._applied_command = Command(roll_rad, pitch_rad, self._autopilot.air_data.throttle)

    def _record_command(self, now_s: float, command: Command) -> None:
        engagement = self._engagement
        if engagement.steering:
            self._applied_command = command
        self.guidance.record_command(now_s, self._applied_command, engagement.steering)
        self._checks.record_command(now_s, command, engagement.is_mode_confirmed)

    def _update_trim(self, step_s: float, track: Track | None) -> None:
        """An open-loop breakaway starts from this, so while we steer it must leave out the speed of closure."""
        if "telemetry_stale" in self._fault_times_s or (self._engagement.steering and not track) or step_s <= 0.0:
            return
        is_confirmed = self._engagement.is_mode_confirmed
        steady = self.guidance.compute_formation_command(self.estimate) if is_confirmed else self._applied_command
        bank_rad = math.atan(self.guidance.get_formation_turn_mps2(self.estimate) / GRAVITY_MPS2)
        if steady is not None and _is_finite(steady) and math.isfinite(bank_rad):
            self._trim.add_sample(step_s, steady, bank_rad, self._has_rudder)
