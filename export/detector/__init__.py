"""The drogue detector: network, data, training, evaluation and export."""
