"""Estimates the position of the drogue's rim from its box, by a sub-pixel fit of the basket's outer edge.

The fit works in the plane at unit distance along the line of sight, where the contour is a centred ellipse for any
lens and any position in the frame. docs/pose.md has the equations.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from probelink.onboard.vision.detector import Detection
from probelink.onboard.vision.lens import Lens
from probelink.onboard.vision.pose import contour
from probelink.onboard.vision.pose.contour import SCALE, SHIFT, ContourFit
from probelink.onboard.vision.pose.tilt import compute_radii, fuse_tilt, limit_tilt

# Lengths are fractions of the drogue's radius unless they end in _PX.
_SEARCH_WIDTH, _SEARCH_WIDTH_PX = 0.215, 3.5
_BOX_SIGMA, _BOX_SIGMA_PX = 0.036, 0.3  # of one side of the box
_CUT_SIDE_SIGMA = 0.09  # added for a side at or beyond the frame's edge, which the network extrapolates
_OVALITY_SIGMA = 0.02
_EDGE_SIGMA, _EDGE_SIGMA_PX = 0.021, 0.35
# Errors that more edge points do not average away: canopy thickness, scallops, and a fit to the wrong ring.
_UNMODELLED_SIGMA, _UNMODELLED_SIGMA_PX = 0.0055, 0.15
_SIGMA_PER_OUTLIER_FRACTION = 0.045  # times the fraction squared
_SIGMA_PER_BOX_DISAGREEMENT = 0.25
_SIGMA_PER_CREST_HEIGHT = 0.5
_LATERAL_SIGMA_RATIO = 0.5
_MIN_FIT_RADIUS_PX = 14.0
# Blur inflates the box of a barely resolved drogue. At these radii of the box: the mean excess, and the scale's
# standard deviation, which also covers a camera with more or less blur.
_UNRESOLVED_RADII_PX, _UNRESOLVED_EXCESS, _UNRESOLVED_SIGMAS = (4.5, 6.5), (0.08, 0.0), (0.11, 0.0)
_TUBE_RADIUS, _TUBE_RADIUS_SIGMA = 0.02, 0.08  # over canopies from flat cloth to inflated rings
_STRIPE_SIGMAS = 3.5  # a ring this far inside the box is a stripe with more contrast than the edge
_PROBE_RADIUS_PER_LENGTH = 0.02
# Of each harmonic. The probe can hide half of a small drogue, and its box then shrinks and shifts.
_OCCLUDED_BOX_SIGMAS = (0.2, 0.3, 0.3, 0.0, 0.0)

# The basket's unknown depth scales the network's tilt, so its magnitude is less certain than its direction.
_TILT_SIGMA, _TILT_SIGMA_PER_TILT = 0.058, 0.29
_TRAIL_TILT_SIGMA = 0.25  # between the drogue's axis and the optical axis
# The network reads tilt from how far the coupling is off centre, and from near by, perspective shrinks that offset.
_TILT_GAIN, _TILT_GAIN_PER_HALF_ANGLE = 0.91, 1.0
# Beyond this tilt the ribs stand out past the canopy, and the box is no longer the rim's.
_RIB_EXPOSURE_TILT = 0.34

# The contour is smooth, so only a few rays go through the lens model and a Fourier series gives the rest.
_KEY_DIRECTIONS = contour.RAY_DIRECTIONS[::6]
_RAY_INTERPOLATION = (
    np.fft.irfft(np.fft.rfft(np.eye(len(_KEY_DIRECTIONS)), axis=0)[:-1], len(contour.RAY_DIRECTIONS), axis=0) * 6
)
# The harmonics at the box's left, top, right and bottom.
_SIDE_HARMONICS = np.array([[1, -1, 0, 1, 0], [1, 0, -1, -1, 0], [1, 1, 0, 1, 0], [1, 0, 1, -1, 0]], float)
_CUT_MARGIN = 0.05


class RimPose(NamedTuple):
    position_camera_m: np.ndarray
    covariance_m2: np.ndarray
    fitted: bool  # False if only the box was used


class _TangentCone(NamedTuple):
    """The cone of camera rays that are tangent to the basket."""

    camera_from_sight: np.ndarray  # z is the cone's axis
    major: float  # tangent of the half angle where it is widest
    tilt: np.ndarray

    def compute_rays(self) -> np.ndarray:
        points = (self.major * compute_radii(self.tilt, _KEY_DIRECTIONS))[:, None] * _KEY_DIRECTIONS
        return points @ self.camera_from_sight[:, :2].T + self.camera_from_sight[:, 2]

    def apply_correction(self, correction: np.ndarray, tilt: np.ndarray) -> _TangentCone:
        """Returns the cone with the scale and shift that are the first three elements of `correction`."""
        axis = self.camera_from_sight @ (*(self.major * correction[SHIFT]), 1.0)
        camera_from_sight = _compute_camera_from_sight(*(axis / math.hypot(*axis)).tolist())
        return _TangentCone(camera_from_sight, self.major * math.exp(correction[SCALE]), tilt)


def _compute_camera_from_sight(x: float, y: float, z: float) -> np.ndarray:
    """Returns the smallest rotation that takes the optical axis to the unit vector (x, y, z)."""
    k = 1 / (1 + z)
    return np.array([[1 - k * x * x, -k * x * y, x], [-k * x * y, 1 - k * y * y, y], [-x, -y, z]])


def _compute_tilt_prior(cone: _TangentCone, has_network_tilt: bool) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean and covariance from the network's tilt and the fact that a drogue trails along the flow."""
    trail_tilt, trail_covariance = cone.camera_from_sight[2, :2], _TRAIL_TILT_SIGMA**2 * np.eye(2)
    if not has_network_tilt:
        return cone.tilt, trail_covariance
    network_covariance = _TILT_SIGMA**2 * np.eye(2) + _TILT_SIGMA_PER_TILT**2 * np.outer(cone.tilt, cone.tilt)
    gain = network_covariance @ np.linalg.inv(network_covariance + trail_covariance)
    return limit_tilt(cone.tilt + gain @ (trail_tilt - cone.tilt)), gain @ trail_covariance


def _inflate_scale(fit: ContourFit, sigma: float) -> ContourFit:
    return fit._replace(covariance=fit.covariance + np.diag([sigma**2, 0, 0, 0, 0]))


class RimFitter:
    def __init__(self, lens: Lens, drogue_diameter_m: float, probe_tip_camera_m: np.ndarray) -> None:
        self._lens, self._radius_m = lens, drogue_diameter_m / 2
        self._tip = np.asarray(probe_tip_camera_m[:2], float) / probe_tip_camera_m[2]

    def locate(self, frame_bgr: np.ndarray, detection: Detection) -> RimPose:
        box, radius_px = np.array(detection.box, float) - 0.5, detection.size_px / 2
        box += np.interp(radius_px, _UNRESOLVED_RADII_PX, _UNRESOLVED_EXCESS) * (box[[2, 3, 0, 1]] - box) / 2
        cone = self._fit_cone_to_sides(box, detection.tilt)
        prior_tilt, tilt_covariance = _compute_tilt_prior(cone, math.isfinite(detection.tilt[0]))
        cone = cone._replace(tilt=prior_tilt)
        rib_exposure = max(math.hypot(*prior_tilt) / (1 + cone.major) - _RIB_EXPOSURE_TILT, 0.0)
        margins_px = np.append(box[:2], np.subtract(frame_bgr.shape[1::-1], box[2:]))
        is_cut = margins_px < _CUT_MARGIN * radius_px
        side_variances = (
            (_BOX_SIGMA + rib_exposure / 2) ** 2 + (_BOX_SIGMA_PX / radius_px) ** 2 + _CUT_SIDE_SIGMA**2 * is_cut
        )
        prior = self._fit_harmonics_to_box(cone, box, side_variances)
        correction = prior.harmonics * (1, 1, 1, 0, 0)
        cone = cone.apply_correction(correction, prior_tilt)
        # A cut box can be so inaccurate that the edge is outside the first pass's search range.
        for _ in range(2 if is_cut.any() else 1):
            prior = prior._replace(harmonics=prior.harmonics - correction)
            fit, is_fitted = self._fit_contour(frame_bgr, cone, prior, radius_px)
            fit = fit._replace(covariance=fit.covariance + (rib_exposure / 4) ** 2 * np.eye(5))
            state, covariance = fuse_tilt(cone.tilt, prior_tilt, tilt_covariance, fit)
            correction = np.append(state[:3], (0, 0))
            cone = cone.apply_correction(correction, state[3:])
        return RimPose(*self._compute_position(cone, covariance), is_fitted)

    def _fit_harmonics_to_box(self, cone: _TangentCone, box: np.ndarray, side_variances: np.ndarray) -> ContourFit:
        """Returns the weighted least-squares fit to the offsets of `box` from the bounds of the projected `cone`."""
        contour_px = _RAY_INTERPOLATION @ self._lens.project_points(cone.compute_rays())
        lower_px, upper_px = contour_px.min(axis=0), contour_px.max(axis=0)
        offsets = ((box.reshape(2, 2) - (lower_px, upper_px)) / (upper_px - lower_px) * [[-2], [2]]).ravel()
        weighted = _SIDE_HARMONICS.T / side_variances
        covariance = np.linalg.inv(weighted @ _SIDE_HARMONICS + np.diag([0, 0, 0, 1, 1]) / _OVALITY_SIGMA**2)
        return ContourFit(covariance @ (weighted @ offsets), covariance)

    def _fit_contour(
        self, frame_bgr: np.ndarray, cone: _TangentCone, prior: ContourFit, radius_px: float
    ) -> tuple[ContourFit, bool]:
        """Returns the fit with its calibrated covariance and True, or the box's `prior` and False."""
        if radius_px < _MIN_FIT_RADIUS_PX:
            rays = cone.compute_rays()
            if self._is_occluded_by_probe(rays[:, :2] / rays[:, 2:]).any():
                prior = prior._replace(covariance=prior.covariance + np.diag(np.square(_OCCLUDED_BOX_SIGMAS)))
            return _inflate_scale(prior, np.interp(radius_px, _UNRESOLVED_RADII_PX, _UNRESOLVED_SIGMAS)), False
        search_width = max(_SEARCH_WIDTH, _SEARCH_WIDTH_PX / radius_px)
        gradient = self._sample_gradient(frame_bgr, cone, search_width, radius_px)
        fit = contour.fit_harmonics(gradient, search_width, prior, math.hypot(_EDGE_SIGMA, _EDGE_SIGMA_PX / radius_px))
        if fit is None:
            return prior, False
        disagreement = prior.harmonics[SCALE] - fit.harmonics[SCALE]
        if disagreement > _STRIPE_SIGMAS * math.sqrt(prior.covariance[SCALE, SCALE]):
            # The range's variance covers both the box and the ring.
            return _inflate_scale(prior, disagreement / 2), False
        sigma = math.hypot(
            _UNMODELLED_SIGMA,
            _UNMODELLED_SIGMA_PX / radius_px,
            _SIGMA_PER_OUTLIER_FRACTION * fit.outlier_fraction**2,
            _SIGMA_PER_BOX_DISAGREEMENT * disagreement,
            _SIGMA_PER_CREST_HEIGHT * fit.crest_height,
        )
        sigmas = sigma * np.array([1.0] + [_LATERAL_SIGMA_RATIO] * 4)
        return fit._replace(covariance=fit.covariance + np.diag(sigmas**2)), True

    def _fit_cone_to_sides(self, box: np.ndarray, tilt: tuple[float, float]) -> _TangentCone:
        x0, y0, x1, y1 = box.tolist()
        x, y = (x0 + x1) / 2, (y0 + y1) / 2
        rays = np.ones((4, 3))
        rays[:, :2] = self._lens.unproject_pixels(np.array([[x0, y], [x1, y], [x, y0], [x, y1]]))
        rays /= np.sqrt((rays * rays).sum(axis=1, keepdims=True))
        # Each opposite pair of rays fixes the axis in one direction.
        across, down = rays[0] + rays[1], rays[2] + rays[3]
        axis = np.array([across[0] / across[2], down[1] / down[2], 1.0])
        camera_from_sight = _compute_camera_from_sight(*(axis / math.hypot(*axis)).tolist())
        major = sum(math.hypot(u, v) / w for u, v, w in (rays @ camera_from_sight).tolist()) / 4
        if math.isfinite(tilt[0]):
            axis_tilt = np.array(tilt) * (_TILT_GAIN + _TILT_GAIN_PER_HALF_ANGLE * major)
        else:  # a network that gives no tilt: in trail, the drogue lies nearly along the optical axis
            axis_tilt = camera_from_sight[2, :2]
        return _TangentCone(camera_from_sight, major, limit_tilt(axis_tilt))

    def _sample_gradient(
        self, frame_bgr: np.ndarray, cone: _TangentCone, search_width: float, radius_px: float
    ) -> np.ndarray:
        """Returns the colour gradient along short rays across the contour, (rays, steps); 0 where occluded."""
        rays = cone.compute_rays()
        outward = search_width * (rays - cone.camera_from_sight[:, 2])
        inner, outer = self._lens.project_points(np.concatenate([rays - outward, rays + outward])).reshape(2, -1, 2)
        step_px = search_width * radius_px * (contour.RAY_SAMPLES[1] - contour.RAY_SAMPLES[0])
        visible = ~self._is_occluded_by_probe(_RAY_INTERPOLATION @ (rays[:, :2] / rays[:, 2:]))
        return contour.compute_colour_gradient(
            np.ascontiguousarray(frame_bgr), _RAY_INTERPOLATION @ inner, _RAY_INTERPOLATION @ outer, visible, step_px
        )

    def _is_occluded_by_probe(self, points: np.ndarray) -> np.ndarray:
        """The probe lies along the optical axis, so its image is a wedge that widens from the tip outward."""
        magnification = np.maximum(points @ self._tip / max(float(self._tip @ self._tip), 1e-9), 1.0)
        return np.hypot(*(points - magnification[:, None] * self._tip).T) < _PROBE_RADIUS_PER_LENGTH * magnification

    def _compute_position(self, cone: _TangentCone, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rim's centre and its covariance, given the `covariance` of the cone's scale, shift and tilt."""
        tilt, radius_m = cone.tilt, self._radius_m
        # From close by, the tangent rays touch an inflated ring behind its widest section, so it looks larger.
        tube_gain = math.hypot(1, cone.major) - 1
        range_m = radius_m * math.sqrt(cone.major**-2 + tilt @ tilt) * (1 + _TUBE_RADIUS * tube_gain)
        covariance = covariance + np.diag([(_TUBE_RADIUS_SIGMA * tube_gain) ** 2, 0, 0, 0, 0])
        # A tilted circle's near side looks larger, so its centre is not on the axis of the cone.
        lever_m = radius_m * cone.major * math.sqrt(1 - tilt @ tilt)
        jacobian = cone.camera_from_sight @ [
            [0, radius_m, 0, -lever_m, 0],
            [0, 0, radius_m, 0, -lever_m],
            [-range_m, 0, 0, *(radius_m**2 / range_m * tilt)],
        ]
        return cone.camera_from_sight @ (*(-lever_m * tilt), range_m), jacobian @ covariance @ jacobian.T
