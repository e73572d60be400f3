"""Bayesian source counts from pixel histograms: P(D) and stacking. Arrays in, posteriors out.

Fluxes are in uJy and counts are per square degree. Every prior is a map from independent standard normal
variables ``z`` to parameters, so any sampler here works with any model.
"""

from bayes.caches import provide_cache_folder

provide_cache_folder()
