"""The aircraft's response to commands, fitted to a flight log with steps."""
