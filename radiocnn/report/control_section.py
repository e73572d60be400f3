"""The section of a report that shows its controls."""

from pathlib import Path

from radiocnn.report.count_figures import FLUX_LABEL
from radiocnn.report.page import COLOURS, Section, number, panels
from radiocnn.sky.counts import Counts
from radiocnn.sky.plotting import plain


def control_section(counts: Counts) -> Section:
    figure, (axes,) = panels(height=3.4)
    rows = [("control", "flux (µJy)", "truth", "recovered", "68%", "error / sigma")]
    for i, (folder, found) in enumerate(counts.diagnostics["controls"].items()):
        name, blind, truth, colour = (
            Path(folder).resolve().name,
            found["counts"],
            found["truth"],
            COLOURS[i % len(COLOURS)],
        )
        flux_ujy = blind.bins.centres_ujy * 1.04**i
        for level, width in ((95, 0.7), (68, 2.2)):
            lo, hi = (blind.table[f"n_{end}{level}"].value / truth for end in ("lo", "hi"))
            axes.vlines(flux_ujy, lo, hi, colour, lw=width)
        axes.plot(flux_ujy, blind.n / truth, "o", color=colour, label=plain(name))
        for row, true, pull in zip(blind.table, truth, found["pulls"], strict=True):
            interval = f"{number(row['n_lo68'])} to {number(row['n_hi68'])}"
            rows.append(
                (
                    name,
                    f"{row['s_lo']:.3g} to {row['s_hi']:.4g}",
                    number(true),
                    number(row["n"]),
                    interval,
                    f"{pull:+.1f}",
                )
            )
    axes.axhline(1, color="k", lw=0.6)
    axes.set(xscale="log", xlabel=FLUX_LABEL, ylabel="recovered / truth", ylim=(0, 2.5))
    axes.legend()
    text = (
        f"Each control was counted by {blind.meta['method']}, with the calibrated instrument but without its known "
        "counts. Bars are 68% and 95% intervals; the table is in sources per deg²."
    )
    return Section("Controls, counted blind", text, figure, rows)
