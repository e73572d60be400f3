"""P(D) and stacking on maps: builds histograms, simulates their covariance, and hands arrays to ``bayes``."""
