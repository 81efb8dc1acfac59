"""The checks that the core cannot make. `run` does not steer while one fails, and `doctor` shows them all."""
