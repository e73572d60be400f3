"""The page of ``radiocnn inspect``."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.special import ndtr

from radiocnn.preparation.portrait import HISTOGRAM_EDGES, Portrait
from radiocnn.report.count_figures import map_panel
from radiocnn.report.page import COLOURS, Section, number, panels, write_page


def write_portrait(portrait: Portrait, name: str, summary: Mapping[str, Any], path: Path) -> None:
    facts = {
        key: "not stated" if value is None else number(value) if isinstance(value, float) else value
        for key, value in summary.items()
    }
    facts["area used, deg2"] = number(portrait.overview.area_deg2)
    facts["step of the values, µJy/beam"] = number(portrait.step_ujy) if portrait.step_ujy else "none"
    sections = [_map(portrait), _histogram(portrait), _spectrum(portrait), _across(portrait)]
    write_page(path, f"Inspection of {name}", [*sections, Section("What was read", facts=facts)])


def _map(portrait: Portrait) -> Section:
    figure, (axes,) = panels(height=7, width=7.5)
    map_panel(axes, portrait.overview.picture, portrait.overview.used)
    text = "The automatic mask takes very bright sources, extended emission, negative artefacts and noisy patches."
    if not portrait.beam_known:
        text += " The map has no beam that its pixels sample, so this page takes one of four pixels."
    return Section("The map and its mask", text, figure)


def _histogram(portrait: Portrait) -> Section:
    figure, (axes,) = panels(height=4)
    half = len(portrait.numbers) // 2
    edges, total = HISTOGRAM_EDGES[half:], max(portrait.numbers.sum(), 1)
    axes.stairs(portrait.numbers[half:] / total, edges, color=COLOURS[0], label="positive side")
    axes.stairs(portrait.numbers[half - 1 :: -1] / total, edges, color=COLOURS[1], label="negative side, mirrored")
    axes.plot(edges[1:] - np.diff(edges) / 2, -np.diff(ndtr(-edges)), "k:", label="Gaussian of the same rms")
    axes.set(yscale="log", ylim=(0.3 / total, 0.3), xlabel="|pixel value| / rms", ylabel="share of the pixels")
    axes.legend()
    text = (
        "Sources raise the positive side. The sky is never negative, so a negative side above the Gaussian shows "
        "uneven noise or artefacts, and one that ends abruptly shows clipping."
    )
    return Section("Both tails of the histogram", text, figure)


def _spectrum(portrait: Portrait) -> Section:
    figure, (plane, radial) = panels(1, 2, 4)
    spectrum, q = np.maximum(portrait.spectrum, 1e-30), portrait.survey.cycles_per_beam
    ln_power = np.log10(np.fft.fftshift(spectrum))
    picture = plane.imshow(ln_power, origin="lower", extent=(-0.5, 0.5) * 2, vmin=ln_power.max() - 5)
    figure.colorbar(picture, label="log10 power")
    plane.set(xlabel="cycles per pixel along x", ylabel="cycles per pixel along y")
    beam = portrait.survey.noise_spectrum * spectrum.mean()
    radial.semilogy(q.ravel(), spectrum.ravel(), ".", ms=1, color=COLOURS[0], label="map")
    radial.semilogy(np.sort(q.ravel()), beam.ravel()[q.ravel().argsort()], "k:", label="the beam's transform")
    radial.set(xlabel="cycles per beam", xlim=(0, 1.8), ylim=spectrum.max() * np.array([1e-5, 2]))
    radial.legend()
    text = (
        "Spots are stripes, arms are a snapshot's uv coverage, and a spike at the centre is diffuse emission. A floor "
        "past 1.3 cycles per beam comes from rounding or resampling."
    )
    return Section("The power spectrum", text, figure)


def _across(portrait: Portrait) -> Section:
    figure, axes = panels(1, 2, 3.8)
    blocks = portrait.blocks
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a tiny map fills no block
        shown = {"fine noise, over its median": blocks.fine_ujy / np.nanmedian(blocks.fine_ujy)}
        shown["sources (skewness)"] = blocks.skewness
        for panel, (title, values) in zip(axes, shown.items(), strict=True):
            known, width = np.isfinite(values), max(values.shape) / 25
            smoothed = [
                ndimage.gaussian_filter(one, width, mode="constant") for one in (np.nan_to_num(values), known * 1.0)
            ]
            figure.colorbar(panel.imshow(np.where(known, smoothed[0] / smoothed[1], np.nan), origin="lower"))
            panel.set(title=title, xticks=[], yticks=[])
    text = (
        "In a map that is corrected for the primary beam, the noise rises outward. If instead the sources fade while "
        "the noise stays even, give --primary-beam."
    )
    return Section("Across the field", text, figure)
