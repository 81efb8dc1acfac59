"""Offline planning of parachute drops of relief parcels to a fixed, surveyed zone."""
