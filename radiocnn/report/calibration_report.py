"""The calibration report: a model on maps that it saw neither in training nor in calibration."""

import json
from pathlib import Path

import numpy as np
from astropy.table import Table

from radiocnn.calibration.coverage import Coverage
from radiocnn.model.assessment import Assessment
from radiocnn.report.count_figures import FLUX_LABEL, correlation_panel
from radiocnn.report.page import COLOURS, Section, panels, write_page
from radiocnn.report.paper_sections import data_section, map_sections, tile_section
from radiocnn.runtime.naming import without_paths


def write_calibration_report(assessment: Assessment, folder: Path, name: str = "report.html") -> None:
    model, trials, whole = assessment.model, assessment.trials, assessment.coverages[-1]
    label = without_paths(model.label)
    Table(assessment.table, meta=without_paths(assessment.table.meta)).write(folder / "calibration.ecsv")
    facts = {
        "model": label,
        "network": model.network.name,
        "survey": model.survey,
        "test maps": f"{len(whole.truth)} of {trials.n_tiles[-1]} tiles",
        "settings": ", ".join(f"{key} {value}" for key, value in json.loads(model.settings).items()),
    }
    sections = [_coverage_section(assessment), _rank_section(assessment), _bias_section(whole, model.bins.centres_ujy)]
    sections += [_correlation_section(assessment), data_section(model, assessment.example, whole.truth)]
    if assessment.learned_gain is not None:
        rows = [
            ["µJy", *(f"{flux:.3g}" for flux in model.bins.centres_ujy)],
            ["ratio", *(f"{gain:.2f}" for gain in assessment.learned_gain)],
        ]
        sections.append(
            Section("What the learned features add", "The Fisher error without them, over that with them.", table=rows)
        )
    if trials.predicted.size:
        sections.append(tile_section(model, trials.residuals()))
    sections += map_sections(model, assessment.residuals, assessment.unusual, whole)
    write_page(folder / name, f"Calibration of {label}", [*sections, Section("Provenance", facts=facts)])


def _coverage_section(assessment: Assessment) -> Section:
    centres, table, whole = assessment.model.bins.centres_ujy, assessment.table, assessment.coverages[-1]
    figure, (by_area, by_level) = panels(1, 2, 3.8, sharey=True)
    for colour, n_tiles in zip(COLOURS, assessment.trials.n_tiles, strict=False):
        rows = table[table["n_tiles"] == n_tiles]
        by_area.plot(centres, rows["hdi68"], "o-", color=colour, label=f"{n_tiles} tile{'s' * (n_tiles > 1)}")
        by_area.plot(centres, rows["hdi95"], "s-", color=colour, ms=3)
    for colour, label, held in zip(
        COLOURS, ("lowest third", "middle", "highest third"), whole.by_level(whole.in_hdi(0.68)), strict=False
    ):
        by_level.plot(centres, held, "o-", color=colour, label=label)
    for axes, title in ((by_area, "68% and 95% HDIs"), (by_level, "68% HDIs, by the true count")):
        axes.set(xscale="log", xlabel=FLUX_LABEL, title=title, ylim=(0, 1.02))
        axes.hlines([0.68, 0.95], centres[0], centres[-1], color="k", ls="--", lw=0.6)
        axes.legend(loc="lower left", fontsize=9)
    by_area.set_ylabel("fraction that holds the truth")
    text = (
        f"With {len(whole.truth)} maps, chance moves a 68% figure by "
        f"{np.sqrt(0.68 * 0.32 / len(whole.truth)):.0%}. Where a bin "
        "is mostly prior, its intervals hold on average but not for the lowest or highest skies. The table is "
        "for whole maps."
    )
    return Section("Coverage", text, figure, _coverage_rows(table[table["n_tiles"] == assessment.trials.n_tiles[-1]]))


def _coverage_rows(table: Table) -> list[list[str]]:
    columns = {
        "flux_ujy": ("µJy", ".3g"),
        "rms_error": ("rms error of ln n", ".3f"),
        "ln_sigma": ("claimed", ".3f"),
        "bias_sigma": ("bias / sigma", "+.2f"),
        "hdi68": ("68% HDI", ".0%"),
        "hdi95": ("95% HDI", ".0%"),
        "sigma1": ("1 sigma", ".0%"),
        "sigma2": ("2 sigma", ".0%"),
    }
    return [
        [title for title, _ in columns.values()],
        *([format(row[n], f) for n, (_, f) in columns.items()] for row in table),
    ]


def _rank_section(assessment: Assessment) -> Section:
    whole = assessment.coverages[-1]
    figure, axes = panels(2, 6, 3.6, 10.5)
    titles = [f"{flux:.3g} µJy" for flux in assessment.model.bins.centres_ujy] + ["all bins jointly"]
    for panel, ranks, title in zip(axes, [*whole.ranks.T, whole.joint_ranks], titles, strict=False):
        panel.stairs(*np.histogram(ranks, 8, (0, 1)), fill=True, color=COLOURS[0])
        panel.axhline(len(ranks) / 8, color="k", ls="--", lw=0.6)
        panel.set(title=title, xticks=[0, 1], yticks=[])
    axes[-1].remove()
    text = (
        "The rank of the truth among the draws should be flat: a U means intervals that are too narrow, and a "
        "slope a bias. "
        f"Jointly, the 68% and 95% regions hold the truth for {(whole.joint_ranks < 0.68).mean():.0%} and "
        f"{(whole.joint_ranks < 0.95).mean():.0%} of the maps."
    )
    return Section("Ranks", text, figure)


def _bias_section(coverage: Coverage, centres: np.ndarray) -> Section:
    figure, axes = panels(2, 5, 4.2, 10.5)
    for panel, flux, truth, errors in zip(axes, centres, coverage.truth.T, coverage.errors.T, strict=True):
        panel.plot(np.log10(np.maximum(truth, coverage.floor)), errors, ".", ms=3, color=COLOURS[0])
        panel.axhline(0, color="k", lw=0.6)
        panel.set(title=f"{flux:.3g} µJy")
    figure.supxlabel("log10 of the true sources per deg²")
    figure.supylabel("ln(estimate / truth)")
    return Section("Bias against the truth", "A falling cloud shows a bin that leans toward the prior.", figure)


def _correlation_section(assessment: Assessment) -> Section:
    centres, response = assessment.model.bins.centres_ujy, assessment.bump_response
    figure, (errors, bumps) = panels(1, 2)
    correlation_panel(figure, errors, assessment.coverages[-1].error_correlation, centres, "correlation of the errors")
    correlation_panel(figure, bumps, response, centres, "response to a bump", max(float(np.abs(response).max()), 0.1))
    bumps.set(ylabel="bin raised by 50% (µJy)", xlabel="bin that answers (µJy)")
    return Section(
        "Between bins", "A perfect instrument would answer a bump with 1 on the diagonal and 0 elsewhere.", figure
    )
