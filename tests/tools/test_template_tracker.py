"""The template tracker's scale, on a cross whose middle looks the same at any size."""

import cv2
import numpy as np
import pytest

from probelink.onboard.vision.lens import Lens
from probelink.tools.label.flight import FlightFrames, get_box_size_px
from probelink.tools.label.template_tracker import TemplateTracker


class CrossFlight(FlightFrames):
    """The drogue recedes, and a dark fuselage slides out from behind it. The estimator's range is 3 m too long."""

    def __init__(self):
        self.lens, self.diameter_m = Lens("pinhole", 320, 240, 800.0, 800.0, 159.5, 119.5, (0.0,) * 4), 0.6
        self.times_s = np.arange(30) / 10.0
        self.ranges_m = 8.0 + 1.5 * self.times_s
        self.ned_from_camera = np.tile(np.eye(3), (len(self), 1, 1))
        self.priors_camera_m = {index: np.array([0, 0, range_m + 3.0]) for index, range_m in enumerate(self.ranges_m)}

    def get_true_box(self, index):
        return np.array([160.0, 120.0] * 2) + 240.0 / self.ranges_m[index] * np.array([-1, -1, 1, 1])

    def read_pixels(self, index):
        pixels, radius = np.full((240, 320, 3), 210, np.uint8), round(16 * 240.0 / self.ranges_m[index])
        cv2.ellipse(pixels, (160, 120 - 4 * index), (26, 40), 0, 0, 360, (60, 60, 60), -1, cv2.LINE_AA)
        for vane, colour in enumerate([(20, 20, 20)] * 2 + [(20, 200, 240)] * 2):
            cv2.ellipse(pixels, (2552, 1912), (radius, radius), 90 * vane, -23, 23, colour, -1, cv2.LINE_AA, 4)
        return pixels


def test_box_keeps_its_scale_when_the_background_changes():
    flight = CrossFlight()
    tracker = TemplateTracker(flight, 0, flight.get_true_box(0))
    for index in range(1, len(flight)):
        expected_px = get_box_size_px(flight.get_true_box(index))
        assert get_box_size_px(tracker.track_frame(index)) == pytest.approx(expected_px, rel=0.08)
