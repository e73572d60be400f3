"""The files of a counting command."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from radiocnn.report.control_section import control_section
from radiocnn.report.count_figures import COLUMN_DPI, area_and_correlation_figure, corner_figure, counts_figure
from radiocnn.report.fit_sections import confusion_section, histogram_section, stack_section
from radiocnn.report.network_sections import feature_section, nuisance_section, source_section
from radiocnn.report.page import Section, number, save_pdf, write_page
from radiocnn.report.slice_sections import slice_sections
from radiocnn.sky.counts import Counts, flags_of
from radiocnn.sky.latex import parameters_latex, subject
from radiocnn.sky.references import USUAL
from radiocnn.sky.stacked import Stacked

_PROVENANCE = ("method", "model", "survey", "primary_beam", "likelihood", "sampler", "noise_zones", "seed")
_DIGESTS = (
    "sha256 covers the whole file. sampled-sha256 covers a large file's size, its first MiB and 64 evenly spaced "
    "pieces. values covers data that were given in memory."
)
SYMBOLS = (
    "Bars span each bin and its 68% interval. Open symbols are mostly prior, triangles are 95% upper limits, and "
    "squares continue the curve to the detected sources."
)


def write_result(counts: Counts, folder: Path) -> None:
    """Into an existing folder: the tables, the draws, ``counts.pdf``, ``counts.tex`` and ``report.html``."""
    counts.write(folder)
    meta = counts.table.meta
    figure = counts_figure({meta["method"]: counts}, USUAL)
    save_pdf(figure, folder / "counts.pdf")
    (folder / "counts.tex").write_text(counts.latex(), "utf-8", errors="replace")
    median, lo, hi = (
        number(float(f"{mk:.3g}")) for mk in (meta["sky_temperature_mk"], *meta["sky_temperature_hdi68_mk"])
    )
    summary = (
        f"{number(meta['area_deg2'])} deg² at {meta['frequency_hz'] / 1e6:.5g} MHz. The sources in these bins add "
        f"{median} mK to the sky (68%: {lo} to {hi}). {SYMBOLS}"
    )
    explained = (
        "Sources per deg² in each bin: the posterior median and highest-density intervals, which hold the statistical "
        "error and every marginalised nuisance. Cosmic variance and the flux scale are apart, as standard deviations. "
        "The constraint is 1 minus the variance of ln n over the prior's. The response is how far the estimate "
        "follows a change of the true counts at and below its flux."
    )
    sections = slice_sections(counts, folder) if isinstance(counts, Stacked) else []
    sections += [Section("Counts", summary, figure, dpi=COLUMN_DPI), Section("Table", explained, table=_rows(counts))]
    if counts.bright:
        text = (
            "The same curve, fitted above 6 rms to the map's peaks. It is corrected for blending, incompleteness, "
            "Eddington bias and source sizes."
        )
        sections.append(Section("Above the top bin", text, table=_rows(counts.bright)))
    if "ln_evidence" in meta and meta["model"] != "free":
        sections.append(_parameters(counts, folder))
    if fields := counts.diagnostics.get("fields"):
        fields["table"].write(folder / "fields.ecsv")
    title = "Area used, and correlations" if "area" in counts.diagnostics else "Correlations"
    sections.append(Section(title, figure=area_and_correlation_figure(counts)))
    for name, section in (
        ("controls", control_section),
        ("sources", source_section),
        ("features", feature_section),
        ("nuisances", nuisance_section),
        ("histograms", histogram_section),
        ("stack", stack_section),
        ("confusion", confusion_section),
    ):
        if name in counts.diagnostics:
            sections.append(section(counts))
    if "histograms" in counts.diagnostics:
        sections.append(Section("Posterior", figure=corner_figure(counts)))
    if fields:
        rows = [(row["map"], *map(number, row["area_deg2", "noise_ujy"]), row["status"]) for row in fields["table"]]
        sections.append(Section("Fields", table=[("map", "deg²", "noise (µJy/beam)", "status"), *rows]))
    sections.append(Section("Provenance", facts=_provenance(meta)))
    if options := meta.get("options"):
        sections.append(Section("Options", facts=_option_facts(options)))
    if digests := meta.get("digests"):
        sections.append(Section("Files", _DIGESTS, facts={name: found or "none" for name, found in digests.items()}))
    write_page(folder / "report.html", f"Source counts: {subject(meta)}", sections)


def _parameters(counts: Counts, folder: Path) -> Section:
    """It writes their tables too."""
    table = counts.parameter_table
    table.write(folder / "parameters.ecsv", format="ascii.ecsv")
    (folder / "parameters.tex").write_text(parameters_latex(counts), "utf-8", errors="replace")
    rows = [
        (
            row["parameter"],
            number(row["median"]),
            *(f"{number(row[f'lo{p}'])} to {number(row[f'hi{p}'])}" for p in (68, 95)),
        )
        for row in table
    ]
    return Section("Parameters", "At the observed frequency.", table=[("", "median", "68%", "95%"), *rows])


def _provenance(meta: Mapping[str, Any]) -> dict[str, Any]:
    facts = {role.replace("_", " "): name for role, name in meta["inputs"].items() if isinstance(name, str)}
    facts |= {name.replace("_", " "): meta[name] for name in _PROVENANCE if name in meta}
    return facts | (
        {"misfit": f"{meta['misfit']:.0f} for {meta['misfit_bins']} degrees of freedom"} if "misfit" in meta else {}
    )


def _option_facts(options: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    facts: dict[str, str] = {}
    for name, value in options.items():
        if isinstance(value, Mapping):
            facts |= _option_facts(value, f"{prefix}{name}.")
        elif value is not None and name != "type":
            facts[prefix + name] = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    return facts


def _rows(counts: Counts) -> list[list[str]]:
    truth = counts.meta.get("truth")
    rows = [
        [
            "flux (µJy)",
            "n",
            *["truth"] * bool(truth),
            "68%",
            "95%",
            "cosmic",
            "flux scale",
            "constraint",
            "response",
            "",
        ]
    ]
    for i, row in enumerate(counts.table):
        rows.append(
            [
                f"{row['s_lo']:.3g} to {row['s_hi']:.4g}",
                f"< {number(row['n_hi95'])}" if row["upper_limit"] else number(row["n"]),
                *([number(truth[i])] if truth else []),
                *(f"{number(row[f'n_lo{p}'])} to {number(row[f'n_hi{p}'])}" for p in (68, 95)),
                *(number(float(f"{row[name]:.2g}")) for name in ("n_cosmic_std", "n_flux_scale_std")),
                f"{row['constraint']:.2f}",
                f"{row['response']:.2f}" if np.isfinite(row["response"]) else "",
                flags_of(row),
            ]
        )
    return rows
