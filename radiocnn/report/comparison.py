"""The files of a comparison."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table, vstack

from bayes.curve import DEG2_PER_SR
from radiocnn.report.count_figures import COLUMN_DPI, counts_figure
from radiocnn.report.page import Section, number, save_pdf, write_page
from radiocnn.report.results import SYMBOLS
from radiocnn.runtime.naming import texts_in, without_paths
from radiocnn.sky.counts import FORMAT_VERSION, Counts, flags_of
from radiocnn.sky.counttable import CountPoints

Compared = Counts | CountPoints


def comparison_table(compared: Mapping[str, Compared]) -> Table:
    """Everyone's rows, one after another, under a column ``result``. What a table of counts lacks is masked."""
    parts = [one.table.copy() if isinstance(one, Counts) else _table_of(one) for one in compared.values()]
    for label, part in zip(compared, parts, strict=True):
        part.meta.clear()
        part.add_column([label] * len(part), 0, "result")
    table = vstack([part for part in parts if len(part)])
    results = {label: without_paths(one.table.meta) for label, one in compared.items() if isinstance(one, Counts)}
    table.meta = {"format_version": FORMAT_VERSION, "results": results}
    return table


def _table_of(points: CountPoints) -> Table:
    """A point without a bin has both ends at its flux."""
    lo, hi = (points.flux_ujy,) * 2 if points.ends_ujy is None else points.ends_ujy
    values = {"": points.s25_dnds}
    if points.errors is not None:
        values |= {"_lo68": points.s25_dnds - points.errors, "_hi68": points.s25_dnds + points.errors}
    table = Table({"s_lo": lo * u.uJy, "s_hi": hi * u.uJy})
    for end, euclidean in values.items():
        table["s25_dnds" + end] = euclidean * u.Jy**1.5 / u.sr
        if points.ends_ujy is not None:
            table["n" + end] = euclidean * (points.flux_ujy * 1e-6) ** -1.5 * np.log(hi / lo) / DEG2_PER_SR / u.deg**2
    return table


def write_comparison(compared: Mapping[str, Compared], references: Sequence[str], folder: Path) -> None:
    table = comparison_table(compared)
    table.write(folder / "comparison.ecsv")
    figure = counts_figure(compared, references)
    save_pdf(figure, folder / "comparison.pdf")

    def cell(row: Any, *names: str) -> str:
        return " to ".join(number(row[name]) for name in names if row[name] is not np.ma.masked)

    columns = ("s_lo", "s_hi"), ("n",), ("n_lo68", "n_hi68"), ("s25_dnds",)
    rows = [
        (row["result"], *(cell(row, *names) for names in columns), flags_of(row))
        for row in table[np.argsort(np.round(np.log(table["s_lo"].value), 6), kind="stable")]
    ]
    header = "result", "flux (µJy)", "n", "68%", "S^2.5 dN/dS", ""
    sections = [
        Section("Counts", SYMBOLS, figure, dpi=COLUMN_DPI),
        Section("Table", "n is per deg² in each bin, and S^2.5 dN/dS in Jy^1.5 per steradian.", table=[header, *rows]),
    ]
    results = {label: one for label, one in compared.items() if isinstance(one, Counts)}
    if evidences := _evidence_rows(results):
        text = "Only fits to the same data with the same likelihood compare. A difference under 1 is no preference."
        sections.append(
            Section(
                "Evidence", text, table=[("result", "method", "model", "ln Z", "less the best of its kind"), *evidences]
            )
        )
    write_page(folder / "report.html", f"Comparison of {len(compared)} results", sections)


def _evidence_rows(results: Mapping[str, Counts]) -> list[tuple[str, ...]]:
    fits = {label: counts.meta for label, counts in results.items() if "ln_evidence" in counts.meta}

    def kind(meta: Mapping[str, Any]) -> list[Any]:
        data = {role: names for role, names in meta["inputs"].items() if role not in ("prior_table", "results")}
        identities = {
            role: [meta.get("digests", {}).get(name) or name for name in texts_in(data[role])] for role in data
        }
        return [
            identities,
            *(
                meta.get(name)
                for name in ("method", "likelihood", "misfit_bins", "area_deg2", "n_positions", "combined_maps")
            ),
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
