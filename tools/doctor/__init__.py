"""`probelink doctor`: checks the aircraft on the ground, and names the fix for each failure."""
