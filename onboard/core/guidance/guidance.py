"""Guidance: from the phase's target to a command, by the MPC or by the PID baseline."""

from __future__ import annotations

import math

from probelink.onboard.core.estimation.estimate import Estimate, OwnMotion
from probelink.onboard.core.estimation.hose_model import ANCHOR_VELOCITY, TURN_ACCELERATION
from probelink.onboard.core.estimation.odometry import append_sample
from probelink.onboard.core.guidance import airframe_model, mpc, plant_model, response_identification
from probelink.onboard.core.guidance.drogue_reference import build_drogue_reference
from probelink.onboard.core.guidance.path_reference import PathFollower
from probelink.onboard.core.guidance.pid import PidGuidance
from probelink.onboard.core.guidance.target import GuidanceTarget
from probelink.onboard.core.messages import Command, Track
from probelink.onboard.core.settings import Settings

# Beyond this multiple of `astern_m`, a move costs in proportion to the range, as the camera's errors do.
GAIN_SCHEDULE_ASTERN_RATIO = 1.5
PATH_MOVE_WEIGHT_SCALE = 6.0
IDENTIFICATION_DELAY_S = 1.0  # after the engagement, when the window holds only our own commands
GUST_TIME_CONSTANT_S = 4.0  # with which a sensed gust fades in the forecast


class Guidance:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._plant = settings, plant_model.create_plant_model(settings)
        self._mpc, self._path_follower = mpc.create_mpc(settings), PathFollower(settings.airframe)
        self._airframe, self._has_response_matrices = airframe_model.create_airframe_model(settings), False
        self._pid = PidGuidance(settings.guidance.chase) if settings.guidance.law == "chase" else None
        self._identifier = response_identification.create_response_identifier(self._plant)
        self._identified_axis, self._identification_due_s = plant_model.LATERAL, math.inf
        self._observation_time_s, self._learning_start_s = -math.inf, math.inf
        self.predicted_miss_m = 0.0  # of the last plan; 0 while contact is beyond the horizon

    def update_observer(self, motion: OwnMotion | None, is_mode_confirmed: bool) -> None:
        if motion is None:
            self._observation_time_s = -math.inf
        elif motion.time_s > self._observation_time_s:
            is_learning = self._settings.guidance.learn_response and motion.time_s > self._learning_start_s
            couplings = airframe_model.update_airframe_model(
                self._airframe, self._plant, motion, motion.time_s - self._observation_time_s, is_learning
            )
            plant_model.update_disturbance_observer(
                self._plant, motion, self._observation_time_s, is_mode_confirmed, couplings
            )
            self._observation_time_s = motion.time_s
            response_identification.record_attitude(self._identifier, motion, couplings)
            if not is_mode_confirmed:
                self._learning_start_s = self._identification_due_s = motion.time_s + IDENTIFICATION_DELAY_S
            elif motion.time_s >= self._identification_due_s:
                self._identification_due_s = motion.time_s + response_identification.UPDATE_INTERVAL_S / 2.0
                self.adapt_plant_model(motion)

    def adapt_plant_model(self, motion: OwnMotion) -> None:
        """Roll and pitch take turns, so that no tick carries both."""
        axis = self._identified_axis = plant_model.LATERAL + plant_model.VERTICAL - self._identified_axis
        if self._settings.guidance.learn_response:
            response_identification.update_response(self._identifier, self._plant, axis)
        if axis == plant_model.LATERAL:
            plant_model.schedule_lateral_gain(self._plant)
        else:
            airspeed_ratio = (
                motion.velocity_track_mps[0] - motion.wind_track_mps[0]
            ) / self._settings.airframe.airspeed_mps
            plant_model.schedule_vertical_gain(
                self._plant, self._identifier.prior, airspeed_ratio, motion.velocity_track_mps[2]
            )
        mpc.update_response_matrix(self._mpc, self._plant, self._airframe, motion, axis)

    def get_formation_turn_mps2(self, estimate: Estimate) -> float:
        """The formation's acceleration to the right, or 0 while it is unknown."""
        if estimate.camera:
            return float(estimate.camera.state[1, TURN_ACCELERATION])
        return estimate.path.turn_rate_radps * self._settings.airframe.airspeed_mps if estimate.path else 0.0

    def compute_formation_command(self, estimate: Estimate) -> Command | None:
        """The command that would hold the formation's velocity and turn just now."""
        if estimate.camera:
            forward_mps, right_mps, down_mps = estimate.camera.state[:, ANCHOR_VELOCITY].tolist()
        elif path := estimate.path:
            forward_mps, right_mps, down_mps = path.abeam_velocity_mps.real, 0.0, path.abeam_sink_mps
        else:
            return None
        throttle, roll_rad, pitch_rad = plant_model.compute_steady_inputs(
            self._plant, (forward_mps, right_mps, down_mps), self.get_formation_turn_mps2(estimate)
        )
        return Command(roll_rad, pitch_rad, throttle)

    def record_command(self, now_s: float, command: Command, is_steering: bool) -> None:
        """Record what the autopilot is now flying: our command if `is_steering`, and otherwise its own."""
        append_sample(
            self._plant.commands, now_s, (command.throttle, command.roll_rad, command.pitch_rad), (0.0, 0.0, 0.0)
        )
        append_sample(self._airframe.rudder_commands, now_s, (command.rudder or 0.0, 0.0, 0.0), (0.0, 0.0, 0.0))
        if self._pid and not is_steering:
            self._pid.initialise_from(command)

    def compute_command(
        self,
        estimate: Estimate,
        motion: OwnMotion,
        track: Track,
        target: GuidanceTarget,
        has_rudder: bool,
        now_s: float,
        step_s: float,
    ) -> Command:
        for axis in () if self._has_response_matrices else range(3):
            mpc.update_response_matrix(self._mpc, self._plant, self._airframe, motion, axis)
        self._has_response_matrices = True
        settings, reference, contact_s, move_weight_scale = self._settings, self._mpc.reference, math.inf, 1.0
        path = estimate.path if target.follows_path or not estimate.camera else None
        if path:
            self._path_follower.build_reference(reference, path, motion, target, now_s)
            move_weight_scale = PATH_MOVE_WEIGHT_SCALE
        elif estimate.camera:
            contact_s = build_drogue_reference(
                reference,
                estimate.camera.hose_model,
                estimate.camera.state,
                target,
                motion,
                track.offset_track_m,
                track.velocity_track_mps[0],
                settings.drogue.bow_wave_reach_m,
                GUST_TIME_CONSTANT_S,
                settings.probe.tip_body_m[0],
                settings.guidance.predict_drogue,
            )
            if target.follows_drogue:
                schedule_range_m = GAIN_SCHEDULE_ASTERN_RATIO * settings.approach.astern_m
                move_weight_scale = max(track.offset_track_m[0] / schedule_range_m, 1.0)
        (throttle, roll_rad, pitch_rad, rudder), miss_m = mpc.solve_mpc(
            self._mpc, self._plant, self._airframe, motion, contact_s, move_weight_scale, has_rudder, now_s
        )
        self.predicted_miss_m = 0.0 if self._pid else miss_m
        if self._pid and path:
            self._pid.initialise_from(Command(roll_rad, pitch_rad, throttle))
        elif self._pid:
            # The baseline shares the MPC's throttle, so that both close at the same speed.
            errors_m, speeds_mps = track.offset_track_m[1:], track.velocity_track_mps[1:]
            if not target.follows_drogue:
                (right_m, below_m), (right_mps, below_mps) = track.tip_from_anchor_m, track.tip_from_anchor_mps
                errors_m = target.right_of_anchor_m - right_m, target.below_anchor_m - below_m
                speeds_mps = -right_mps, -below_mps
            roll_rad, pitch_rad = self._pid.compute_attitude_rad(errors_m, speeds_mps, step_s)
        return Command(roll_rad, pitch_rad, throttle, rudder if has_rudder else None)
