"""The sections of a report that belong to the pooled network."""

from itertools import groupby

import numpy as np

from radiocnn.report.page import COLOURS, Section, panels
from radiocnn.simulation.nuisances import TABLE
from radiocnn.sky.counts import Counts


def source_section(counts: Counts) -> Section:
    seen = counts.diagnostics["sources"]
    figure, both = panels(1, 2, 4.0, sharey=True)
    extent = np.outer(seen["image"].shape[::-1], [0, seen["pixel_arcsec"] / 60]).ravel()
    for axes, name, title, unit in zip(
        both, ("image", "density"), ("the map", "predicted sources"), ("µJy/beam", "µJy/pixel"), strict=True
    ):
        lo, hi = np.nanquantile(seen[name], [0.005, 0.985])
        figure.colorbar(axes.imshow(seen[name], "magma", vmin=lo, vmax=hi, origin="lower", extent=extent))
        axes.set(title=f"{title} ({unit})", xlabel="arcmin")
    text = (
        "One tile, and the flux of sources that the network expects in each of its pixels. This is a posterior mean: "
        "where the map is silent it falls back to the prior's smooth sky. The counts do not come from adding it up."
    )
    return Section("What the network sees", text, figure)


def feature_section(counts: Counts) -> Section:
    found, meta = counts.diagnostics["features"], counts.meta
    figure, (top, bottom) = panels(2, 1, 5.6, sharex=True, height_ratios=[2, 1])
    figure.subplots_adjust(bottom=0.24)
    places = np.arange(len(found["names"]))
    groups = [(name, list(own)) for name, own in groupby(places, lambda i: found["names"][i])]
    for i, (_, own) in enumerate(groups):
        top.plot(own, found["predicted"][own], color=COLOURS[1], lw=1, label="_" if i else "best fit")
        for axes in (top, bottom) if i % 2 else ():
            axes.axvspan(own[0] - 0.5, own[-1] + 0.5, color="0.94", zorder=0)
    top.plot(places, found["observed"], ".", color=COLOURS[0], label="observed")
    top.set(ylabel="less the central sky's,\nover one tile's scatter")
    top.legend()
    bottom.plot(places, found["pulls"], ".", color=COLOURS[0])
    bottom.axhline(0, color="k", lw=0.6)
    bottom.set(ylabel="residual / error", xlim=(-1, len(places)))
    labels = [name.removeprefix("the ") for name, _ in groups]
    bottom.set_xticks([np.mean(own) for _, own in groups], labels, rotation=50, ha="right", fontsize=8)
    text = (
        f"The misfit is {meta['misfit']:.0f} for {meta['misfit_bins']} features, with their full covariance; "
        "neighbouring residuals are correlated, and the learned ones are given the fixed. "
        "With several noise zones, each residual is the largest of any zone."
    )
    if found["left_out"]:
        text += " The learned features were left out, since this map's finer detail is unlike the simulations'."
    return Section("Observed and predicted features", text, figure)


def nuisance_section(counts: Counts) -> Section:
    found = counts.diagnostics["nuisances"]
    names, costs = found["names"], found["costs"]
    order = sorted(range(len(names)), key=lambda i: (-costs[names[i]], names[i]))
    figure, (axes,) = panels(height=1.2 + 0.17 * len(names))
    figure.subplots_adjust(left=0.22)
    lo, median, hi = np.quantile(found["z"][:, order], [0.16, 0.5, 0.84], axis=0)
    axes.axvspan(-1, 1, color="0.9", label="prior, 68%")
    axes.errorbar(
        median, range(len(names)), xerr=[median - lo, hi - median], fmt=".", color=COLOURS[0], label="posterior"
    )
    bands = [f", band {names[: i + 1].count(name)}" * (names.count(name) > 1) for i, name in enumerate(names)]
    axes.set_yticks(range(len(names)), [names[i].replace("_", " ") + bands[i] for i in order], fontsize=8)
    axes.set(xlabel="in standard deviations of the prior", xlim=(-4, 4), ylim=(len(names) - 0.5, -0.5))
    axes.legend(loc="lower right")
    rows = [(name, TABLE[name].meaning.replace("`", ""), f"{costs[name]:.2f}") for name in sorted(costs, key=costs.get)]
    text = (
        "A nuisance's cost is how many times wider it makes the top six bins than they would be if it alone were "
        f"known. All of them together cost {found['total_cost']:.2f}."
    )
    return Section("Nuisances", text, figure, [("nuisance", "meaning", "cost"), *rows[::-1]])
