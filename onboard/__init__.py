"""What flies. Imports nothing from the other top-level packages."""
