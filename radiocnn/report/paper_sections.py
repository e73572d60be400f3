"""The CNN paper's figures, for the calibration report of either network."""

import numpy as np

from bayes.curve import SPECTRAL_INDEX
from bayes.hdi import hdi
from radiocnn.calibration.coverage import Coverage
from radiocnn.calibration.paper_errors import Residuals
from radiocnn.data.recipe import LabelledMap
from radiocnn.data.tiles import TILE
from radiocnn.model.model import Model
from radiocnn.report.count_figures import FLUX_LABEL
from radiocnn.report.page import COLOURS, Section, panels
from radiocnn.sky.plotting import EUCLIDEAN_LABEL
from radiocnn.sky.references import reference_counts


def data_section(model: Model, example: LabelledMap, test_truth: np.ndarray) -> Section:
    bins = model.bins
    figure, (skies, labels, restored, residual) = panels(2, 2, 7.4)
    skies.loglog(
        bins.centres_ujy, (model.prior_draws[:60] * bins.euclidean_factor).T, color=COLOURS[2], lw=0.5, alpha=0.5
    )
    skies.loglog(bins.centres_ujy, (test_truth[:20] * bins.euclidean_factor).T, color=COLOURS[1], lw=0.5)
    published = reference_counts("de-zotti", model.survey.frequency_hz, SPECTRAL_INDEX)
    shown = published[published.flux_ujy < 3 * bins.s_hi_ujy]
    skies.errorbar(shown.flux_ujy, shown.s25_dnds, shown.errors, fmt=".", color=COLOURS[5], lw=0.5)
    skies.set(title="training (green) and test skies; published counts", xlabel=FLUX_LABEL, ylabel=EUCLIDEAN_LABEL)
    labels.loglog(bins.centres_ujy, example.labels[:400].T, color=COLOURS[2], lw=0.3, alpha=0.4)
    labels.loglog(bins.centres_ujy, example.labels.mean(axis=0), "k")
    labels.set(title="one map's tiles and their mean", xlabel=FLUX_LABEL, ylabel="sources in a tile")
    restored.imshow(np.sqrt(example.restored[:TILE, :TILE].clip(0)), origin="lower", cmap="magma")
    restored.set(title="a restored tile, stretched", xticks=[], yticks=[])
    figure.colorbar(residual.imshow(example.residual[:TILE, :TILE], origin="lower", cmap="magma"))
    residual.set(title="its residual, in µJy/beam", xticks=[], yticks=[])
    return Section("The simulations", "The CNN paper's figures 2 and 4, 5, and 3.", figure)


def tile_section(model: Model, residuals: Residuals) -> Section:
    figure, axes = panels(1, 2, 3.4)
    for panel, values, label in zip(
        axes, (residuals.delta_r, residuals.z), ("ΔR (equation 4.1)", "Z (equation 4.2)"), strict=True
    ):
        cases = np.ma.masked_invalid(values.reshape(-1, values.shape[-1]))
        offsets = cases - cases.mean(axis=0)
        spreads = [
            np.sqrt((np.ma.masked_where(sign * offsets <= 0, offsets) ** 2).mean(axis=0)).filled(0) for sign in (-1, 1)
        ]
        panel.errorbar(model.bins.centres_ujy, cases.mean(axis=0).filled(np.nan), spreads, fmt="o", color=COLOURS[0])
        panel.axhline(0, color="k", lw=0.6)
        panel.set(xscale="log", xlabel=FLUX_LABEL, ylabel=label)
    return Section(
        "Residuals of single tiles", "Figure 6: the mean, with the spread of the cases above and below it.", figure
    )


def map_sections(model: Model, residuals: Residuals, unusual: Residuals, coverage: Coverage) -> list[Section]:
    """``unusual`` holds maps whose counts have shapes that the training never showed."""
    centres = model.bins.centres_ujy
    accuracy, left = panels(2, 5, 4.6, 10.5, sharey=True)
    spread, right = panels(2, 5, 4.2, 10.5)
    for i, flux in enumerate(centres):
        for cases, colour, size in ((residuals, COLOURS[0], 9), (unusual, COLOURS[1], 30)):
            true, z = np.maximum(cases.true.mean(axis=1)[:, i], 1e-2), cases.mean_z[:, i]
            for chosen, marker in ((z > 0, "^"), (z <= 0, "v")):
                left[i].scatter(true[chosen], np.abs(z[chosen]).clip(1e-3), size, colour, marker=marker, lw=0)
        left[i].axhline(0.3, color="k", ls="--", lw=0.6)
        left[i].set(xscale="log", yscale="log", title=f"{flux:.3g} µJy")
        left[i].minorticks_off()
        errors = residuals.mean_delta_r[:, i]
        right[i].axvspan(
            errors.mean() - residuals.sigma[i], errors.mean() + residuals.sigma[i], color=COLOURS[1], alpha=0.15
        )
        right[i].axvspan(*hdi(errors, 0.68), color=COLOURS[0], alpha=0.25)
        right[i].stairs(*np.histogram(errors, 15), color="k")
        right[i].set(title=f"{flux:.3g} µJy", yticks=[])
    accuracy.supxlabel("true sources in a tile")
    accuracy.supylabel("|mean Z|")
    spread.supxlabel("map-wide residual, sources in a tile")

    examples, axes = panels(1, 2, 3.6, sharey=True)
    for panel, draws, truth in zip(axes, coverage.draws, coverage.truth, strict=False):
        scale, median = model.bins.euclidean_factor, np.median(draws, axis=0)
        panel.loglog(centres, truth * scale, "k", label="truth")
        panel.errorbar(
            centres * 0.96, median * scale, draws.std(axis=0) * scale, fmt=".", color=COLOURS[1], label="sigma"
        )
        panel.vlines(centres * 1.04, *(hdi(draws, 0.68) * scale), color=COLOURS[0], label="68% HDI")
        panel.set(xlabel=FLUX_LABEL)
    axes[0].set(ylabel=EUCLIDEAN_LABEL)
    axes[0].legend()
    rows = {
        "sigma": residuals.sigma,
        "HDI from": residuals.hdi68[0],
        "HDI to": residuals.hdi68[1],
        "sigma_L": residuals.sigma_l.mean(axis=0),
    }
    table = [
        ["µJy", *(f"{flux:.3g}" for flux in centres)],
        *([name, *(f"{v:.3g}" for v in row)] for name, row in rows.items()),
    ]
    return [
        Section(
            "Map-wide accuracy",
            "Figures 7 and 10. Triangles point up where the answer is too high, and the dashes mark 30%. Orange "
            "maps have "
            "the paper's three count shapes from outside its family.",
            accuracy,
        ),
        Section("Map-wide residuals", "Figure 8, with the 68% HDI in blue and one sigma in orange.", spread, table),
        Section("Two test maps", "Figure 9.", examples),
    ]
