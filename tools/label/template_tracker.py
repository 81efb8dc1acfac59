"""Follows the drogue from a known box by masked, normalised cross-correlation over position and scale.

Each frame is matched against stored keyframes and not against the previous frame, so the box drifts only when a
keyframe is added. The search is centred on a constant-velocity prediction in NED, which removes the camera's rotation.
The range is predicted from the tanker's telemetry, and a match pays for departing from it.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import cv2
import numpy as np

from probelink.onboard.vision.roi import RegionOfInterest
from probelink.tools.label.flight import FlightFrames, get_box_centre_px, get_box_size_px

BOX_SIDE_PX, TEMPLATE_SIDE_PX = 32, 39  # the size to which a box is resampled, and that with a margin
SCALE_STEP, MIN_SCALE_STEPS, MAX_SCALE_STEPS = 1.04, 2, 8
MIN_CORRELATION, REACQUISITION_CORRELATION = 0.65, 0.8
# A better match needs no new keyframe. A worse one may be partly on another object, and must not be learnt.
MIN_KEYFRAME_CORRELATION, MAX_KEYFRAME_CORRELATION = 0.75, 0.87
MAX_KEYFRAME_SIZE_RATIO = 1.35
COARSE_SCALE_STEP = 1.15
MAX_CANDIDATE_COUNT = 3
MAX_COAST_S = 1.0
REACQUISITION_INTERVAL_S, REACQUISITION_RADIUS_M = 1.0, 3.0
SEARCH_RADIUS_M, SEARCH_GROWTH_MPS = 0.25, 1.5
VELOCITY_GAIN = 0.4
MIN_SIZE_PX = 8.0
# The correlation that a range error of 1 m in one frame costs. When the background changes, a box that shrinks to
# exclude it matches better than the true one.
RANGE_PENALTY_PER_M2 = 0.25
MAX_RANGE_RATE_MPS = 6.0  # a faster change of the estimator's range is a jump
_OFFSETS_PX = np.arange(TEMPLATE_SIDE_PX) - TEMPLATE_SIDE_PX // 2
_RADII_PX = np.hypot(*np.meshgrid(_OFFSETS_PX, _OFFSETS_PX))
# The margin shows the drogue's edge. At full weight, a high-contrast background in it would lead the match.
_MASK = np.interp(_RADII_PX, [BOX_SIDE_PX / 2, TEMPLATE_SIDE_PX / 2], [1.0, 0.0]).astype(np.float32)


class Keyframe(NamedTuple):
    template: np.ndarray
    size_px: float


class Match(NamedTuple):
    correlation: float
    box: np.ndarray


def _extract_patch(pixels: np.ndarray, centre_px: np.ndarray, size_px: float, side_px: int) -> np.ndarray:
    patch = RegionOfInterest.from_centre(centre_px, BOX_SIDE_PX / size_px, (side_px, side_px)).extract_image(pixels)
    return cv2.GaussianBlur(patch.astype(np.float32), (0, 0), 0.8)


def _correlate(patch: np.ndarray, template: np.ndarray, mask: np.ndarray) -> np.ndarray:
    scores = cv2.matchTemplate(patch, template, cv2.TM_CCOEFF_NORMED, mask=mask)
    return np.where(np.abs(scores) < 1.001, scores, np.float32(0.0))  # a uniform patch divides by zero


def _interpolate_peak(values: np.ndarray, index: int) -> tuple[float, float]:
    """The offset from `index` and the rise above it of the vertex of the parabola through three values."""
    if not 0 < index < len(values) - 1:
        return 0.0, 0.0
    before, peak, after = values[index - 1 : index + 2].tolist()
    offset = (after - before) / (2.0 * max(2.0 * peak - before - after, 1e-9))
    return offset, (after - before) * offset / 4.0


def _match_keyframe(
    pixels: np.ndarray,
    keyframe: Keyframe,
    box: np.ndarray,
    radius_sizes: float,
    scale_step_count: int,
    scale_penalty: float = 0.0,
) -> Match:
    """Searches within `radius_sizes` box sizes of `box`, and `scale_step_count` steps of scale either way.

    The correlation is reduced by `scale_penalty` times the squared logarithm of the change of scale.
    """
    centre_px, size_px, radius_px = get_box_centre_px(box), get_box_size_px(box), math.ceil(radius_sizes * BOX_SIDE_PX)
    peaks, centres_px = [], []
    for step in range(-scale_step_count, scale_step_count + 1):
        trial_size_px = size_px * SCALE_STEP**step
        patch = _extract_patch(pixels, centre_px, trial_size_px, TEMPLATE_SIDE_PX + 2 * radius_px)
        scores = _correlate(patch, keyframe.template, _MASK)
        column, row = cv2.minMaxLoc(scores)[3]
        (dx, x_rise), (dy, y_rise) = _interpolate_peak(scores[row], column), _interpolate_peak(scores[:, column], row)
        peaks.append(scores[row, column] + x_rise + y_rise - scale_penalty * (step * math.log(SCALE_STEP)) ** 2)
        centres_px.append(centre_px + (np.array([column + dx, row + dy]) - radius_px) * trial_size_px / BOX_SIDE_PX)
    best = int(np.argmax(peaks))
    offset, rise = _interpolate_peak(np.array(peaks), best)
    scale = SCALE_STEP ** (best - scale_step_count + offset)
    half_px = (box[2:] - box[:2]) * scale / 2.0
    return Match(float(peaks[best] + rise), np.concatenate([centres_px[best] - half_px, centres_px[best] + half_px]))


def _match_coarsely(
    pixels: np.ndarray, keyframe: Keyframe, box: np.ndarray, radius_sizes: float, scale: float
) -> Match:
    """At half resolution and at one `scale` of `box`."""
    centre_px, size_px = get_box_centre_px(box), scale * get_box_size_px(box)
    radius_px = 2 * math.ceil(radius_sizes * BOX_SIDE_PX / 2)
    patch = _extract_patch(pixels, centre_px, size_px, TEMPLATE_SIDE_PX + 2 * radius_px)
    scores = _correlate(*(np.ascontiguousarray(image[::2, ::2]) for image in (patch, keyframe.template, _MASK)))
    _, correlation, _, location = cv2.minMaxLoc(scores)
    centre_px = centre_px + (2 * np.array(location) - radius_px) * size_px / BOX_SIDE_PX
    half_px = (box[2:] - box[:2]) * scale / 2.0
    return Match(correlation, np.concatenate([centre_px - half_px, centre_px + half_px]))


class TemplateTracker:
    """Give it frames in order of time, forward or backward."""

    def __init__(self, flight: FlightFrames, index: int, box: np.ndarray) -> None:
        self._flight, self._box, self._index = flight, box, index
        self._keyframes: list[Keyframe] = []
        self._add_keyframe(flight.read_pixels(index), box)
        self._time_s = self._reacquisition_time_s = float(flight.times_s[index])
        self._position_ned_m, self._velocity_ned_mps = flight.convert_box_to_ned(index, box), np.zeros(3)

    def track_frame(self, index: int) -> np.ndarray | None:
        """Returns the drogue's box in frame `index`, or None if no match is good enough."""
        time_s = float(self._flight.times_s[index])
        step_s = time_s - self._time_s
        box = self._follow_drogue(index, step_s) if abs(step_s) <= MAX_COAST_S else self._reacquire_drogue(index)
        if box is None:
            return None
        position_ned_m = self._flight.convert_box_to_ned(index, box)
        measured_mps = (position_ned_m - self._position_ned_m) / step_s if step_s else self._velocity_ned_mps
        self._velocity_ned_mps += VELOCITY_GAIN * (measured_mps - self._velocity_ned_mps)
        self._index, self._time_s, self._position_ned_m, self._box = index, time_s, position_ned_m, box
        return box

    def _predict_range_m(self, index: int, step_s: float) -> float | None:
        """The last range plus the change in the estimator's, whose error is nearly constant; None if unknown."""
        priors_m = self._flight.priors_camera_m
        if index not in priors_m or self._index not in priors_m:
            return None
        change_m = float(np.linalg.norm(priors_m[index]) - np.linalg.norm(priors_m[self._index]))
        range_m = float(np.linalg.norm(self._position_ned_m)) + change_m
        return range_m if abs(change_m) < MAX_RANGE_RATE_MPS * abs(step_s) and range_m > 0.0 else None

    def _follow_drogue(self, index: int, step_s: float) -> np.ndarray | None:
        flight = self._flight
        predicted_ned_m, scale_penalty = self._position_ned_m + self._velocity_ned_mps * step_s, 0.0
        if range_m := self._predict_range_m(index, step_s):
            predicted_ned_m *= range_m / np.linalg.norm(predicted_ned_m)
            scale_penalty = RANGE_PENALTY_PER_M2 * range_m**2
        predicted = flight.convert_ned_to_box(index, predicted_ned_m, self._box)
        if predicted is None or get_box_size_px(predicted) < MIN_SIZE_PX:
            return None
        pixels, radius_m = flight.read_pixels(index), SEARCH_RADIUS_M + SEARCH_GROWTH_MPS * abs(step_s)
        range_fraction = SEARCH_GROWTH_MPS * abs(step_s) / np.linalg.norm(self._position_ned_m)
        step_count = min(MIN_SCALE_STEPS + round(math.log(1.0 + range_fraction, SCALE_STEP)), MAX_SCALE_STEPS)
        best = Match(-1.0, predicted)
        for keyframe in self._select_keyframes(predicted):
            match = _match_keyframe(
                pixels, keyframe, predicted, radius_m / flight.diameter_m, step_count, scale_penalty
            )
            best = max(best, match, key=lambda candidate: candidate.correlation)
            if best.correlation >= MAX_KEYFRAME_CORRELATION:
                break
        if best.correlation < MIN_CORRELATION:
            return None
        size_px = get_box_size_px(best.box)
        is_new = best.correlation < MAX_KEYFRAME_CORRELATION or not any(
            _has_size(item, size_px) for item in self._keyframes
        )
        if is_new and best.correlation >= MIN_KEYFRAME_CORRELATION:
            self._add_keyframe(pixels, best.box)
        return best.box

    def _reacquire_drogue(self, index: int) -> np.ndarray | None:
        """Searches within REACQUISITION_RADIUS_M of the estimator's position: coarsely, and then at full resolution."""
        flight, time_s = self._flight, float(self._flight.times_s[index])
        if index not in flight.priors_camera_m or abs(time_s - self._reacquisition_time_s) < REACQUISITION_INTERVAL_S:
            return None
        prior_ned_m = flight.ned_from_camera[index] @ flight.priors_camera_m[index]
        prior, range_m = flight.convert_ned_to_box(index, prior_ned_m, self._box), float(np.linalg.norm(prior_ned_m))
        if prior is None or get_box_size_px(prior) < MIN_SIZE_PX:
            return None
        # Only the first keyframe is certain: the last ones before a loss often include what hid the drogue.
        self._reacquisition_time_s, pixels, keyframe = time_s, flight.read_pixels(index), self._keyframes[0]
        min_scale = min(range_m / (range_m + REACQUISITION_RADIUS_M), 1.0 / COARSE_SCALE_STEP**2)
        scales = min_scale * COARSE_SCALE_STEP ** np.arange(2 * math.log(1.0 / min_scale, COARSE_SCALE_STEP) + 1)
        radius_sizes = REACQUISITION_RADIUS_M / flight.diameter_m
        candidates = (_match_coarsely(pixels, keyframe, prior, radius_sizes, scale) for scale in scales)
        candidate = max(candidates, key=lambda match: match.correlation)
        match = _match_keyframe(pixels, keyframe, candidate.box, 0.2, MIN_SCALE_STEPS + 1)
        if match.correlation < REACQUISITION_CORRELATION:
            return None
        del self._keyframes[1:]
        self._add_keyframe(pixels, match.box)
        return match.box

    def _select_keyframes(self, box: np.ndarray) -> list[Keyframe]:
        """The oldest of similar size, which has drifted least, and then the newest; or else the nearest in size."""
        similar = [keyframe for keyframe in self._keyframes if _has_size(keyframe, get_box_size_px(box))]
        nearest = min(self._keyframes, key=lambda keyframe: abs(math.log(keyframe.size_px / get_box_size_px(box))))
        return similar[:1] + similar[1:][1 - MAX_CANDIDATE_COUNT :] or [nearest]

    def _add_keyframe(self, pixels: np.ndarray, box: np.ndarray) -> None:
        size_px = get_box_size_px(box)
        self._keyframes.append(
            Keyframe(_extract_patch(pixels, get_box_centre_px(box), size_px, TEMPLATE_SIDE_PX), size_px)
        )


def _has_size(keyframe: Keyframe, size_px: float) -> bool:
    return 1.0 / MAX_KEYFRAME_SIZE_RATIO < keyframe.size_px / size_px < MAX_KEYFRAME_SIZE_RATIO
