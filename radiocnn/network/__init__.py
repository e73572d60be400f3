"""The networks, their training and their tuning. Only this package imports Keras."""
