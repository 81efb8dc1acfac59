"""From a camera frame to the drogue's position."""
