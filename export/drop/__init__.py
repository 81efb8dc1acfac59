"""The parachute planner's forward and inverse networks."""
