"""Calibration of the lens, the mounting, the probe tip and the airframe."""
