"""Flight logs split into mission segments, with the engine usage of each."""
