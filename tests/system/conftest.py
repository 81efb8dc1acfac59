import pytest
from flight_helpers import fly_for, fly_until, start_close

from probelink.hil.faults.trials import FaultTrial, FaultyFlight
from probelink.hil.scenario import UAV
from probelink.onboard.core.messages import Phase


@pytest.fixture
def closure_flight():
    flight = FaultyFlight(FaultTrial("uav", "", Phase.CLOSURE, 3), "smooth", start_close(UAV))
    fly_until(flight, Phase.CLOSURE)
    fly_for(flight, 0.6)
    return flight
