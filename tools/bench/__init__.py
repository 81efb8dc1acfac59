"""Benchmarks that a user can rerun on the computer that will fly."""
