"""The simulated world. The runtime meets it only as pixels and MAVLink bytes."""
