"""Adapters between the core and the camera, the autopilot and the disk."""
