"""Objects that the camera takes for the drogue."""

import numpy as np
import pytest
from flight_helpers import fly_for, fly_until, list_events, start_close

from probelink.hil.faults.trials import FaultTrial, FaultyFlight
from probelink.hil.lockstep import Flight
from probelink.hil.scenario import JET, UAV
from probelink.onboard.core.messages import Phase


@pytest.mark.parametrize(
    ("offset_camera_m", "range_m"),
    [((0.18, 0.38, 1.53), 21.0), ((0.25, 0.0, 2.3), 21.0), ((0.0, 0.25, -1.5), 21.0), ((0.25, 0.0, 1.5), 12.0)],
)
def test_false_target_in_line_with_a_far_drogue_is_rejected(offset_camera_m, range_m):
    flight = FaultyFlight(FaultTrial("jet", "", Phase.TRAIL, 4), "smooth")
    fly_for(flight, 4.0)
    while flight.world.approach.range_m > range_m:
        flight.tick()
    flight.false_target_offset_m = np.array(offset_camera_m)
    flight.environment.faults.start("second_drogue")
    assert "breakaway: second_object" in list_events(fly_for(flight, 0.4))


def test_a_misread_range_is_not_taken_for_another_object():
    flight = Flight(UAV, "smooth", 4, "model")
    fly_for(flight, 5.0)
    measure = flight.camera_sensor.measure_position
    flight.camera_sensor.measure_position = lambda truth_m: measure(tuple(1.12 * metres for metres in truth_m))
    ticks = fly_for(flight, 0.5)
    flight.camera_sensor.measure_position = measure
    assert "fault: second_object" not in list_events(ticks + fly_for(flight, 2.0))


@pytest.mark.parametrize("phase", [Phase.CONTACT, Phase.RETRY])
def test_false_target_beyond_a_touched_drogue_is_rejected(phase):
    flight = FaultyFlight(FaultTrial("jet", "", phase, 1), "smooth", start_close(JET))
    fly_until(flight, Phase.CONTACT)
    if phase is Phase.RETRY:  # it appears just after the probe has pulled out
        flight.environment.faults.start("camera_blocked", 0.4)
        fly_until(flight, phase)
        while flight.world.approach.range_m < 1.0:
            flight.tick()
    flight.false_target_offset_m = np.array([0.1, 0.27, 2.69])
    flight.environment.faults.start("second_drogue")
    assert "breakaway: second_object" in list_events(fly_for(flight, 0.4))
