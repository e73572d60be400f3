"""Error bars that hold, and the test of whether a map fits a model."""
