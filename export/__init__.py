"""Networks, data sets, training, evaluation and export."""
