"""Steps and observes lock-step flights."""

import dataclasses

import pytest

from probelink.onboard.io.mavlink.codec import MavlinkReader


def capture_uplink(flight):
    """The list that every message sent to the autopilot will be added to."""
    sent, reader, send = [], MavlinkReader(), flight.environment.send
    flight.environment.send = lambda data: (sent.extend(reader.feed(data)), send(data))
    return sent


def fly_until(flight, phase):
    while flight.world.time_s < 60.0:
        tick = flight.tick()
        if tick.output.phase is phase and tick.output.steering:
            return tick
    pytest.fail(f"never came to {phase}")


def fly_for(flight, seconds):
    return [flight.tick() for _ in range(round(seconds * 50))]


def list_events(ticks):
    return [event for tick in ticks for event in tick.output.events]


def start_close(scenario, **changes):
    return dataclasses.replace(scenario, start_behind_m=(6.0, 6.0), start_off_line_m=0.5, **changes)
