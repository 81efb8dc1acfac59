"""The flight segment classifier: classes, features, simulated flights, training and evaluation."""
