"""The stacking paper (arXiv:1709.04045) on its own mock survey: its tables and figure 1, with our defaults beside them.

Its catalogue has no magnitudes or redshifts here, so selections L and H are random ones of the paper's sizes.
"""

import math
from dataclasses import replace

import numpy as np
from common import arguments, cached
from matplotlib.figure import Figure
from scores import print_table

import radiocnn
from bayes.confusion import Confusion, confusion_noise
from bayes.histogram import Histogram
from bayes.prior import CountPrior
from bayes.response import Response
from bayes.stacking import Stack, StackZone, Surroundings
from bayes.total import PofD, Zone

NOISE_UJY, S_MAX_UJY = 16.2, 85.0
BEAM_DEG2 = math.pi / (4 * math.log(2)) * (6 / 3600) ** 2
TABLE_1 = {1.0: 3.718, 0.1: 3.724, 0.02: 3.724}
SELECTIONS = {"L": 18_110 / 374_061, "H": 149_516 / 374_061}
AS_PUBLISHED = {
    "priors": "table-2",
    "likelihood": "poisson",
    "noise": f"{NOISE_UJY}uJy",
    "nuisances": radiocnn.Nuisances(),
}
METHODS = ("ordinary", "low-density", "high-density")
BREAKS = {"B": 1, "C": 2}


def survey(given, **sections):
    return radiocnn.load_recipe({"base": "vla-virmos", **sections}).resized(pixels=600 if given.small else None)


def table_1(given):
    """Equation 43, on a map of the paper's own fluxes if ``--samples`` has them, and else of their binned counts."""
    listed = given.samples and given.samples / "counts" / "skads_1sqdeg_0p02uJy_log10S.txt.gz"
    rows = []
    for s_min, published in TABLE_1.items():
        sky = {"limits_ujy": [s_min, S_MAX_UJY]}
        if listed and listed.exists() and not given.small:
            flux_ujy, path = 10 ** (np.loadtxt(listed) + 6), given.out / "skads.csv"
            np.savetxt(path, flux_ujy[(flux_ujy >= s_min) & (flux_ujy < S_MAX_UJY)], header="flux_uJy", comments="")
            sky = {"sources": path}
        mock = radiocnn.mock_field(survey(given, sky=sky, survey={"noise_ujy": 0.01}))
        found = confusion_noise(float(mock.restored.read().std(dtype=float)), 0.01)
        rows.append([s_min, f"{published:.3f}", f"{found:.3f}", f"{found / published - 1:+.2%}"])
    print_table(["S_min, uJy", "the paper's sigma_c", "ours", "difference"], rows)


def confusion(curve, formula, bin_ujy):
    """Equations 38 to 40 for a stack of every source, on a map that keeps the sky's mean."""
    edges_ujy = np.r_[-150, np.arange(-80, 150 + bin_ujy / 2, bin_ujy)]
    histogram, sky = Histogram(edges_ujy, np.ones(len(edges_ujy))), CountPrior(curve, np.empty((len(curve.ln_s), 0)))
    mean_ujy = BEAM_DEG2 * curve.integrate(np.array([0, np.inf]), 1)[0]
    total = PofD(sky, (Zone(histogram, Response.gaussian(BEAM_DEG2), NOISE_UJY, 0, mean_ujy, 0, math.inf),))
    around, z = Surroundings(total, 0, edges_ujy, formula), np.zeros((1, 2))
    effective, gaussian = (
        around.deflection.inversion.probabilities(one.transform(z))[0]
        for one in (around, replace(around, formula="ordinary"))
    )
    stack = Stack(sky, (StackZone(histogram, around, Response.on_source(np.ones(1))),), 1.0, z[0])
    return Confusion.of(edges_ujy, effective, gaussian, stack.probabilities(z[:, :0])[0][0], float(curve.total()))


def figure_1(given):
    """The excess over the shot noise, and the size of catalogue at which they touch. The paper gives no bin width."""
    skads, figure = survey(given).simulator.sky.centre, Figure(figsize=(6, 6), layout="constrained")
    for axes, s_min in zip(figure.subplots(2, sharex=True), (0.1, 1.0), strict=True):
        for formula in ("high-density", "exact"):
            found = confusion(skads.between(s_min, S_MAX_UJY), formula, 1.0)
            axes.plot(found.edges_ujy[1:-1], found.excess[1:-1], label=f"excess, {formula}")
        axes.fill_between(found.edges_ujy[1:-1], *np.outer([-1, 1], found.shot_noise[1:-1]), color="0.85")
        axes.set(title=f"S_min = {s_min} uJy; grey is the shot noise", ylabel="stacked pixels per uJy")
    axes.set(xlabel="flux, uJy/beam")
    axes.legend()
    figure.savefig(given.out / "stacking_figure_1.png", dpi=110)
    rows = []
    for formula in ("high-density", "exact"):
        for bin_ujy in (0.5, 1.0, 5.0):
            *shown, whole = (confusion(skads.between(s, S_MAX_UJY), formula, bin_ujy) for s in TABLE_1)
            rows.append([formula, bin_ujy, *(one.ratio for one in shown), round(whole.largest_safe_catalogue, -2)])
    print_table(["", "bin, uJy", "excess / shot noise, S_min 1", "S_min 0.1", "largest safe catalogue"], rows)


def summary(given, name, count, truth):
    """Equation 45 over the ten bins, the evidence, and how many bins hold the truth at 95%."""

    def compute():
        counts = count(flux_range=("1uJy", f"{S_MAX_UJY}uJy"), **({"live_points": 100} if given.small else {}))
        meta = counts.meta
        lo, hi = (counts.table[column].value for column in ("n_lo95", "n_hi95"))
        return {
            "evidence": "{ln_evidence:.1f} +- {ln_evidence_error:.1f}".format(**meta) if "ln_evidence" in meta else "",
            "chi2": float(np.mean(((counts.n - truth) / np.maximum((hi - lo) / 2, 1e-3)) ** 2)),
            "held": int(((lo <= truth) & (truth <= hi)).sum()),
            "parameters": {key: float(np.median(values)) for key, values in counts.parameters.items()},
        }

    return cached(given.out / "stacking" / f"{name}.json", compute)


def print_fits(fits):
    rows = [[name, fit["evidence"], fit["chi2"], fit["held"]] for name, fit in fits.items()]
    print_table(["", "ln Z", "chi-squared", "bins held at 95%"], rows)


def binned(flux_ujy, mock):
    area_deg2 = math.prod(mock.restored.shape) / 3600**2
    return np.histogram(flux_ujy, np.geomspace(1, S_MAX_UJY, 11))[0] / area_deg2


def pofd(given):
    mock = radiocnn.mock_field(survey(given, sky={"bins_ujy": [1, S_MAX_UJY]}))
    cases = {f"{n} breaks, as published": {"model": model, **AS_PUBLISHED} for model, n in BREAKS.items()}
    cases = dict(list(cases.items())[: 1 if given.small else None]) | {"our default": {}}
    fits = {
        name: summary(
            given,
            f"pofd {name}",
            lambda case=case, **more: radiocnn.pofd(mock.restored, **case, **more),
            mock.realised,
        )
        for name, case in cases.items()
    }
    print_fits(fits)
    print_table(["one break", "median"], next(iter(fits.values()))["parameters"].items())


def selections(given):
    """Tables 4 to 6, and the joint fit of section 7."""
    published = {**AS_PUBLISHED, "total_model": "B", "position_error": "0arcsec"}
    cases = {
        f"{method}, {n} breaks": {"method": method, "model": model, **published}
        for method in METHODS
        for model, n in BREAKS.items()
    }
    cases["joint, 1 break"] = {"method": "high-density", "model": "B", "joint": True, **published}
    cases["our default"] = {}
    fits = {}
    for selection, fraction in list(SELECTIONS.items())[-1 if given.small else 0 :]:
        mock = radiocnn.mock_field(survey(given, sky={"population": fraction}))
        for name, case in list(cases.items())[:: 7 if given.small else 1]:
            fits[f"{selection}, {name}"] = summary(
                given,
                f"{selection} {name}",
                lambda case=case, mock=mock, **more: radiocnn.stack(mock.restored, mock.catalogue, **case, **more),
                binned(mock.catalogue_flux_ujy, mock),
            )
    print_fits(fits)


if __name__ == "__main__":
    arguments(__doc__, {"table-1": table_1, "figure-1": figure_1, "pofd": pofd, "selections": selections})
