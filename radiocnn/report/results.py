"""The files of a counting command, and of a comparison."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Table, vstack

from radiocnn.report.count_figures import area_and_correlation_figure, corner_figure, counts_figure
from radiocnn.report.fit_sections import confusion_section, histogram_section, stack_section
from radiocnn.report.page import Section, number, write_page
from radiocnn.runtime.naming import texts_in, without_paths
from radiocnn.sky.counts import FORMAT_VERSION, Counts, flags_of

_PROVENANCE = ("method", "model", "survey", "primary_beam", "likelihood", "sampler", "noise_zones", "seed")
_DIGESTS = (
    "sha256 covers the whole file. sampled-sha256 covers a large file's size, its first MiB and 64 evenly spaced "
    "pieces. values covers data that were given in memory."
)
_LATEX = str.maketrans(
    {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " ", "\r": " "}
)
_LATEX |= str.maketrans({character: "\\" + character for character in "&%$#_{}"})


def write_result(counts: Counts, folder: Path) -> None:
    """Into an existing folder: the tables, the draws, ``counts.pdf``, ``counts.tex`` and ``report.html``."""
    counts.write(folder)
    meta = counts.table.meta
    figure = counts_figure({meta["method"]: counts})
    figure.savefig(folder / "counts.pdf")
    (folder / "counts.tex").write_text(latex_table(counts), "utf-8", errors="replace")
    median, lo, hi = (
        number(float(f"{mk:.3g}")) for mk in (meta["sky_temperature_mk"], *meta["sky_temperature_hdi68_mk"])
    )
    summary = (
        f"{number(meta['area_deg2'])} deg² at {meta['frequency_hz'] / 1e6:.5g} MHz. The sources in these bins add "
        f"{median} mK to the sky (68%: {lo} to {hi}). Open symbols mark bins that the "
        "map says little about: their values are mostly the prior's."
    )
    explained = (
        "Sources per deg² in each bin: the posterior median and highest-density intervals, which hold the statistical "
        "error and every marginalised nuisance. Cosmic variance and the flux scale are apart, as standard deviations. "
        "The constraint is 1 minus the variance of ln n over the prior's. The response is how far the estimate "
        "follows a change of the true counts at and below its flux."
    )
    sections = [Section("Counts", summary, figure), Section("Table", explained, table=_rows(counts))]
    if fields := counts.diagnostics.get("fields"):
        fields["table"].write(folder / "fields.ecsv")
    title = "Area used, and correlations" if "area" in counts.diagnostics else "Correlations"
    sections.append(Section(title, figure=area_and_correlation_figure(counts)))
    for name, section in (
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
    write_page(folder / "report.html", f"Source counts: {_subject(meta)}", sections)


def _subject(meta: Mapping[str, Any]) -> str:
    image = meta["inputs"].get("image", "a forecast")
    return f"{len(image)} maps" if isinstance(image, list) else Path(image).name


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
                number(row["n"]),
                *([number(truth[i])] if truth else []),
                *(f"{number(row[f'n_lo{p}'])} to {number(row[f'n_hi{p}'])}" for p in (68, 95)),
                *(number(float(f"{row[name]:.2g}")) for name in ("n_cosmic_std", "n_flux_scale_std")),
                f"{row['constraint']:.2f}",
                f"{row['response']:.2f}" if np.isfinite(row["response"]) else "",
                flags_of(row),
            ]
        )
    return rows


def latex_table(counts: Counts) -> str:
    def cell(row: Any, name: str) -> str:
        def text(value: float) -> str:
            return np.format_float_positional(value, 3, fractional=False, trim="-")

        if row["upper_limit"]:
            return f"$<{text(row[f'{name}_hi95'])}$"
        above, below = max(row[f"{name}_hi68"] - row[name], 0), max(row[name] - row[f"{name}_lo68"], 0)
        return f"${text(row[name])}^{{+{text(above)}}}_{{-{text(below)}}}$"

    meta = counts.meta
    caption = (
        f"Source counts of {_subject(meta)} at {meta['frequency_hz'] / 1e6:.5g} MHz, by {meta['method']}.".translate(
            _LATEX
        )
    )
    lines = [
        r"\begin{table}",
        rf"\caption{{{caption} Errors are 68\% and limits 95\%; $\dagger$ marks bins that are mostly prior.}}",
        r"\begin{tabular}{rrr}",
        r"\hline",
        r"$S$ ($\mu$Jy) & $n$ (deg$^{-2}$) & $S^{2.5}\,dN/dS$ (Jy$^{1.5}$\,sr$^{-1}$) \\",
        r"\hline",
    ]
    for row in counts.table:
        mark = r"$^\dagger$" * bool(row["mostly_prior"])
        lines.append(rf"{row['s_lo']:.3g}--{row['s_hi']:.4g}{mark} & {cell(row, 'n')} & {cell(row, 's25_dnds')} \\")
    return "\n".join([*lines, r"\hline", r"\end{tabular}", r"\end{table}", ""])


def comparison_table(results: Mapping[str, Counts]) -> Table:
    """Every result's rows, one after another, under a column ``result``."""
    parts = [Table(counts.table, meta={}) for counts in results.values()]
    for label, part in zip(results, parts, strict=True):
        part.meta.clear()
        part.add_column(label, 0, "result")
    table = vstack(parts)
    table.meta = {
        "format_version": FORMAT_VERSION,
        "results": {label: without_paths(c.table.meta) for label, c in results.items()},
    }
    return table


def write_comparison(results: Mapping[str, Counts], folder: Path) -> None:
    table = comparison_table(results)
    table.write(folder / "comparison.ecsv")
    figure = counts_figure(results)
    figure.savefig(folder / "comparison.pdf")
    rows = [
        (
            row["result"],
            f"{row['s_lo']:.3g} to {row['s_hi']:.4g}",
            number(row["n"]),
            f"{number(row['n_lo68'])} to {number(row['n_hi68'])}",
            flags_of(row),
        )
        for row in table[np.argsort(np.round(np.log(table["s_lo"].value), 6), kind="stable")]
    ]
    sections = [
        Section(
            "Counts",
            "Bars are 68% intervals, triangles are 95% upper limits, and open symbols are mostly prior.",
            figure,
        ),
        Section("Table", "Sources per deg² in each bin.", table=[("result", "flux (µJy)", "n", "68%", ""), *rows]),
    ]
    if evidences := _evidence_rows(results):
        text = "Only fits to the same data with the same likelihood compare. A difference under 1 is no preference."
        sections.append(
            Section(
                "Evidence", text, table=[("result", "method", "model", "ln Z", "less the best of its kind"), *evidences]
            )
        )
    write_page(folder / "report.html", f"Comparison of {len(results)} results", sections)


def _evidence_rows(results: Mapping[str, Counts]) -> list[tuple[str, ...]]:
    fits = {label: counts.meta for label, counts in results.items() if "ln_evidence" in counts.meta}

    def kind(meta: Mapping[str, Any]) -> list[Any]:
        data = {role: names for role, names in meta["inputs"].items() if role != "prior_table"}
        identities = {
            role: [meta.get("digests", {}).get(name) or name for name in texts_in(data[role])] for role in data
        }
        return [
            identities,
            *(meta.get(name) for name in ("method", "likelihood", "misfit_bins", "area_deg2", "n_positions")),
        ]

    rows: list[tuple[str, ...]] = []
    for label, meta in fits.items():
        rivals = [other["ln_evidence"] for other in fits.values() if kind(other) == kind(meta)]
        behind = f"{meta['ln_evidence'] - max(rivals):.2f}" if len(rivals) > 1 else "no rival"
        rows.append(
            (
                label,
                meta["method"],
                meta["model"],
                f"{meta['ln_evidence']:.2f} ± {meta['ln_evidence_error']:.2f}",
                behind,
            )
        )
    return rows
