"""Writes the config: its commented template, its reference, and calibration results."""
