"""The deterministic core: no clock, thread, socket or file."""
