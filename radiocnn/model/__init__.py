"""A model: a network with its survey, prior and calibration; its folder; and prediction."""
