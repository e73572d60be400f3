"""What a stack notes and shows of itself: its astrometry, a null stack, and the bias of ordinary stacking."""

import math

import numpy as np
from scipy.special import ndtr

from bayes.confusion import Confusion, confusion_noise
from radiocnn.histogram.binning import coarse_histogram
from radiocnn.histogram.positions import Positions
from radiocnn.histogram.setup import Pixels, Setup
from radiocnn.histogram.stacked_image import StackedImage
from radiocnn.sky.counts import Counts
from radiocnn.stacking.measured import Measured


def checked(
    counts: Counts,
    setup: Setup,
    pixels: Pixels,
    positions: Positions,
    image: StackedImage,
    measured: Measured,
    n_groups: int,
) -> Counts:
    """The first ``n_groups`` groups are the catalogue."""
    survey, part, means = setup.preparer.survey, next(iter(setup.match.parts.values())), measured.means
    to_arcsec = np.diag([-1, 1]) @ part.field.image.pixel_shape * part.step
    null, confusion, sizes = positions.null_ujy, _confusion(setup, pixels, positions), measured.sizes[:n_groups]
    findings = {
        "offset_east_north_arcsec": (to_arcsec @ image.measured_offset).tolist(),
        "offset_error_arcsec": np.sqrt(to_arcsec**2 @ image.offset_error**2).tolist(),
        "offset_applied": bool(image.offset.any()),
        "position_scatter_arcsec": measured.scatter * survey.beam.fwhm_arcsec,
        "clustered_neighbours_ujy": float(np.average(means.halo_ujy[:n_groups], weights=sizes)),
        "clustered_neighbours_error_ujy": float(np.average(means.halo_sd_ujy[:n_groups], weights=sizes)),
        "n_bright_sources": len(measured.hosts.flux_ujy),
        "n_bright_sources_hosted": round(float(measured.hosts.chances.sum())),
        "null_stack_ujy": float(null.mean()) if len(null) else math.nan,
        "null_stack_error_ujy": float(null.std() / math.sqrt(len(null))) if len(null) else math.nan,
        "confusion_over_shot_noise": confusion.ratio,
        "ordinary_stacking_biased": confusion.ratio > 1,
        "ordinary_stacking_limit": confusion.largest_safe_catalogue,
        "confusion_noise_ujy": confusion_noise(setup.match.rms_ujy, survey.noise_ujy),
    }
    stack = {"image_ujy": image.image_ujy, "pixel_arcsec": survey.pixel_arcsec}
    stack |= {"null_ujy": null, "values_ujy": positions.excess_ujy}
    return counts.noting(**findings).showing(stack=stack, confusion=vars(confusion))


def _confusion(setup: Setup, pixels: Pixels, positions: Positions) -> Confusion:
    """The map's own histogram is the effective noise. Ordinary stacking takes a Gaussian about the map's zero."""
    fine, n_sources = pixels.fine, len(positions.values_ujy)
    histogram = coarse_histogram(
        fine.edges_ujy, fine.counts.sum(axis=0), 3 * setup.bins.s_hi_ujy, fine.counts.sum() / 500, fine.edges_ujy[0]
    )
    cuts = histogram.edges_ujy[1:]
    gaussian = np.diff(ndtr(cuts / setup.preparer.survey.noise_ujy), prepend=0, append=1)
    stacked = np.bincount(np.searchsorted(cuts, positions.values_ujy), minlength=len(gaussian)) / n_sources
    return Confusion.of(histogram.edges_ujy, histogram.fractions, gaussian, stacked, n_sources)
