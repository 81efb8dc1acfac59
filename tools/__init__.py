"""The command line and the ground tools."""
