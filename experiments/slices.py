"""Do the means, medians, luminosity functions and galaxies' fluxes of ``stack`` hold the truth?"""

import math
import resource
import time
from dataclasses import replace
from functools import partial
from itertools import cycle

import numpy as np
from astropy.table import Table
from common import TEST_SEED, arguments, cached, how_many
from scipy import fft
from scores import print_table
from stacking_paper import SELECTIONS

import radiocnn
from bayes.curve import trecs_like
from radiocnn.preparation.masks import PEEL_SIGMA
from radiocnn.simulation.clean import LEFT_BY_CLEAN
from radiocnn.simulation.galaxies import Galaxies
from radiocnn.simulation.gridding import source_transform
from radiocnn.simulation.imaging import imager
from radiocnn.simulation.skies import Sources
from radiocnn.simulation.survey import Survey
from radiocnn.sky.distances import cosmology_of, luminosity_per_ujy, volume_mpc3
from radiocnn.stacking.luminosity import BIN_DEX
from radiocnn.stacking.slices import Slices

GRID = {"z": [0.1, 0.6, 1, 1.5, 4], "log_mass": [9.5, 10.2, 12]}
SURVEYS = {  # the recipe, and the galaxies per deg2. With points alone, only the galaxies' groups are clustered
    "mightee, points": ({"base": "mightee", "nuisances": {"preset": "none"}}, 60_000),
    "mightee": ({"base": "mightee"}, 60_000),
    "emu-paper, points": ({"base": "emu-paper", "nuisances": {"preset": "none"}}, 20_000),
    "emu-paper": ({"base": "emu-paper"}, 20_000),
}
LEVELS = (68, 95)
SEED = TEST_SEED + 10  # the method was developed on other skies


def galaxy_recipe(survey, k, pixels, seed=SEED):
    """Each sky has its own scatter and its own shares of quiescent and active galaxies. Groups are a beam across."""
    (recipe, per_deg2), rng = SURVEYS[survey], np.random.default_rng([seed, k])
    galaxies = dict(zip(("scatter_dex", "quiescent", "agn"), rng.uniform([0.15, 0, 0], [0.45, 0.4, 0.04]), strict=True))
    galaxies |= {"per_deg2": per_deg2, "group_arcsec": radiocnn.load_recipe(recipe).simulator.survey.beam.fwhm_arcsec}
    return radiocnn.load_recipe(recipe | {"seed": seed, "sky": {"galaxies": galaxies}, "maps": {"pixels": pixels}})


def linear_means(recipe, k, mock, labels):
    """Least squares on each slice's beam-convolved positions, with true sources above 13 sigma taken out of the map.

    First those that the catalogue lacks; then its own too, whose fluxes are added back exactly.
    """
    survey, shape, flux_ujy = recipe.simulator.survey, mock.restored.shape, mock.catalogue_flux_ujy
    galaxies = Sources(*mock.catalogue.pixels(mock.restored.wcs), flux_ujy)
    lacked = recipe.simulator.simulate("test", k).sources
    cap_ujy, optics = PEEL_SIGMA * survey.noise_ujy, imager(survey, shape)
    members = labels == np.arange(labels.max() + 1)[:, None]

    def image(sources, flux_ujy):
        left_ujy = flux_ujy.clip(max=LEFT_BY_CLEAN * survey.clean.threshold_ujy)
        parts = [
            (one, beam_k)
            for one, beam_k in ((left_ujy, optics.psf_k), (flux_ujy - left_ujy, optics.beam_k))
            if one.any()
        ]
        transform = sum(
            (source_transform(sources.x, sources.y, one, shape, survey.fwhm_px) * beam_k for one, beam_k in parts),
            0 * optics.psf_k,
        )
        return fft.irfft2(transform, shape).ravel()

    def fitted(known):
        design = np.array([image(galaxies, np.float32(one & ~known)) for one in members], float)
        design -= design.mean(axis=1, keepdims=True)
        means = np.linalg.solve(design @ design.T, design @ (data - image(galaxies, flux_ujy * known)))
        return (means * (members & ~known).sum(axis=1) + members @ (flux_ujy * known)) / members.sum(axis=1)

    bright = lacked[lacked.flux_ujy > cap_ujy]
    data = mock.restored.read().ravel() - image(bright, bright.flux_ujy)
    return {"linear": fitted(flux_ujy < 0), "linear_all_known": fitted(flux_ujy > cap_ujy)}


def with_errors(mock, k):
    """The catalogue, with the scatter of positions that ``stack`` assumes by default. All stay on the map."""
    at = np.array(mock.catalogue.pixels(mock.restored.wcs))
    at += np.random.default_rng(k).normal(0, 0.3 / mock.restored.pixel_arcsec, at.shape)
    moved = radiocnn.Catalogue.from_pixels(*at.clip(-0.49, mock.restored.shape[0] - 0.51), mock.restored.wcs)
    return replace(moved, columns=mock.catalogue.columns)


def held(table, name, truth):
    return [np.array((table[f"{name}_lo{p}"] <= truth) & (truth <= table[f"{name}_hi{p}"])) for p in LEVELS]


def one_sky(survey, k, pixels, seed=SEED):
    recipe, slices = galaxy_recipe(survey, k, pixels, seed), Slices.parse(GRID)
    mock = radiocnn.mock_field(recipe, k)
    files = {"noise_map": mock.noise_map} | ({"psf": mock.psf, "residual": mock.residual} if mock.psf else {})
    try:
        found = radiocnn.stack(mock.restored, with_errors(mock, k), slice=GRID, redshift="z", **files)
    except radiocnn.Refusal as refusal:
        return {"refused": str(refusal)}
    observed, cosmology, labels = recipe.simulator.survey, cosmology_of("Planck18"), slices.of(mock.catalogue)

    def luminosities(redshift, flux_ujy):
        return flux_ujy * luminosity_per_ujy(redshift, observed.frequency_hz, -0.7, cosmology)

    def means(values):
        return np.bincount(labels, values) / np.bincount(labels)

    # The population's own median and luminosity function are those of a far larger draw.
    area_deg2 = 1e6 / recipe.galaxies.per_deg2
    many = recipe.galaxies.draw(observed, area_deg2, np.random.default_rng(0))
    theirs = slices.of(
        radiocnn.Catalogue("", many.redshift, many.redshift, columns={"z": many.redshift, "log_mass": many.log_mass})
    )
    log_l = np.log10(luminosities(many.redshift, many.flux_ujy))
    log_l = [log_l[theirs == i] for i in range(len(slices))]
    bins = found.luminosity[~found.luminosity["mostly_prior"]]
    phi = [
        np.count_nonzero((log_l[row["slice"]] >= row["log_l_lo"]) & (log_l[row["slice"]] < row["log_l_hi"]))
        / (BIN_DEX * volume_mpc3(row["z_lo"], row["z_hi"], area_deg2, cosmology))
        for row in bins
    ]
    medians = np.array([np.median(many.flux_ujy[theirs == i]) for i in range(len(slices))])
    return {name: np.array(found.slices[name]) for name in found.slices.colnames} | {
        "true_mean_flux": means(mock.catalogue_flux_ujy),
        "true_mean_luminosity": means(luminosities(mock.catalogue.columns["z"], mock.catalogue_flux_ujy)),
        "true_median_flux": medians,
        **linear_means(recipe, k, mock, labels),
        "median": held(found.slices, "median_flux", medians),
        "phi": held(bins, "phi", np.array(phi)),
        "galaxies": [[one.mean()] for one in held(found.sources, "flux", mock.catalogue_flux_ujy)],
    }


def shares(pair):
    return " / ".join(f"{np.mean(one):.1%}" for one in pair)


def within_errors(cases, name):
    found, error, truth = (np.array([case[key] for case in cases]) for key in (name, f"{name}_std", f"true_{name}"))
    return shares([abs(found - truth) < n_sigma * error for n_sigma in (0.994, 1.96)])


def report_skies(by_survey):
    coverage, accuracy = [], []
    for survey, all_cases in (by_survey | {"all": [case for cases in by_survey.values() for case in cases]}).items():
        cases = [case for case in all_cases if "refused" not in case]
        row = [survey, len(all_cases), len(all_cases) - len(cases)]
        row += [within_errors(cases, name) for name in ("mean_flux", "median_flux", "mean_luminosity")]
        row += [shares(np.hstack([case[name] for case in cases])) for name in ("median", "phi", "galaxies")]
        coverage.append([*row, sum(len(case["phi"][0]) for case in cases)])
        truth = np.array([case["true_mean_flux"] for case in cases])
        ours, *linear = (
            np.array([case[name] for case in cases]) / truth - 1 for name in ("mean_flux", "linear", "linear_all_known")
        )
        rms, *linear_rms = (np.sqrt((one**2).mean(axis=0)) for one in (ours, *linear))
        worst, error = abs(ours.mean(axis=0)).argmax(), ours.std(axis=0) / math.sqrt(len(cases))
        biases = (
            f"{ours.mean():+.1%} +- {ours.mean(axis=1).std() / math.sqrt(len(cases)):.1%}",
            f"{ours[:, worst].mean():+.1%} +- {error[worst]:.1%}",
            f"{linear[0].mean():+.1%}",
        )
        ratios = (f"{rms.mean() / one.mean():.2f} ({(rms / one).max():.2f})" for one in linear_rms)
        accuracy.append([survey, *biases, f"{rms.mean():.1%}", *ratios])
    header = ["mean +- sd", "median +- sd", "mean luminosity +- sd", "median's interval", "measured bins", "galaxies"]
    print_table(["held at 68% / 95%", "skies", "refused", *header, "bins"], coverage)
    header = [
        "bias",
        "of the worst slice",
        "of the linear fit",
        "rms error",
        "over the linear fit's (worst slice)",
        "with every bright flux known",
    ]
    print_table(["mean flux", *header], accuracy)


def skies(given, surveys=("mightee", "emu-paper"), n_skies=100):
    """Every nuisance is drawn from its prior, and the sources that the catalogue lacks are clustered too."""
    by_survey, pixels = {}, 256 if given.small else 768
    for k, survey in zip(range(how_many(given, n_skies, 1)), cycle(surveys)):
        found = cached(given.out / "slices" / f"{survey}-{k}.json", partial(one_sky, survey, k, pixels))
        by_survey.setdefault(survey, []).append(found)
    report_skies(by_survey)


def points(given):
    """The linear fit's best case. ``stack`` is not told that the nuisances are zero, and still allows for them."""
    skies(given, ("mightee, points", "emu-paper, points"), 20)


def catalogues(given):
    """Random shares of a sky's own sources, and a catalogue with a sharp edge: the counts in the ten bins."""
    paper, rows = {"base": "vla-virmos"}, []
    cut = trecs_like(940e6, 15, 3000).times(0.3)
    cases = {
        "the tutorial's": ({"base": "emu-paper", "sky": {"counts": "fixed", "population": 0.05}}, 512, None),
        "cut at 15 uJy": ({"base": "emu-paper", "sky": {"counts": "fixed"}}, 512, cut),
        **{name: (paper | {"sky": {"population": share}}, None, None) for name, share in SELECTIONS.items()},
    }
    for name, (recipe, pixels, population) in list(cases.items())[: 1 if given.small else None]:
        loaded = radiocnn.load_recipe(recipe).resized(pixels=256 if given.small else pixels, seed=SEED + 1)

        def case(k, loaded=loaded, population=population):
            mock = radiocnn.mock_field(loaded, k, population=population)
            files = {"psf": mock.psf, "noise_map": mock.noise_map} if mock.psf else {}
            found = radiocnn.stack(mock.restored, mock.catalogue, **files)
            table, flux_ujy = found.table, mock.catalogue_flux_ujy
            truth = np.histogram(flux_ujy, found.bins.edges_ujy)[0] / loaded.simulator.area_deg2
            means = {name: np.array(found.slices[name]) for name in ("mean_flux", "mean_flux_std")}
            below = np.array(table["n_hi95"] < truth).any()
            ratio = (found.n / np.maximum(truth, 1e-9))[truth > 0]
            return means | {
                "true_mean_flux": [flux_ujy.mean()],
                "n": held(table, "n", truth),
                "filled": truth > 0,
                "below": below,
                "ratio": ratio,
            }

        found = [
            cached(given.out / "slices" / f"{name}-{k}.json", partial(case, k)) for k in range(how_many(given, 20, 1))
        ]
        filled, ratios = (np.hstack([one[key] for one in found]) for key in ("filled", "ratio"))
        coverage = shares(np.hstack([one["n"] for one in found])[:, filled])
        rows.append(
            [
                name,
                len(found),
                coverage,
                sum(one["below"] for one in found),
                within_errors(found, "mean_flux"),
                float(np.median(ratios)),
            ]
        )
    print_table(
        [
            "",
            "skies",
            "bins held at 68% / 95%",
            "skies with a 95% bound under the truth",
            "mean held",
            "median n over the truth",
        ],
        rows,
    )


def wsclean(given):
    """Grouped galaxies among the sources of fields that WSClean imaged."""
    from wsclean_fields import SETUPS, make_field

    pixels, slices, rows = 512 if given.small else 1280, Slices.parse(GRID), []

    def case(name, k):
        setup, rng, side = SETUPS[name], np.random.default_rng([TEST_SEED, k]), 3 * pixels
        grid = Survey.gaussian(940e6, setup.pixel_arcsec / 3, radiocnn.Beam(20, 20), 1.0)
        galaxies = Galaxies(20_000, group_arcsec=20).draw(grid, side**2 * grid.pixel_deg2, rng)
        placed = galaxies.place(np.ones((side // 2,) * 2, np.float32), rng)
        row, column = np.rint([placed.y, placed.x]).astype(int) % side
        model = np.bincount(row * side + column, galaxies.flux_ujy, side**2).reshape(side, side)
        model -= galaxies.flux_ujy.clip(max=setup.threshold_ujy).sum() / model.size
        folder = given.out / "slices" / f"{name}-{k}"
        files = make_field(folder, setup, TEST_SEED + k, pixels, np.float32(1e-6 * model))
        image = radiocnn.read_map(folder / "image.fits")
        x, y = row / 3, pixels - column / 3  # as the predictor's axes lie on WSClean's image
        catalogue = radiocnn.Catalogue.from_pixels(x, y, image.wcs)
        catalogue = replace(catalogue, columns={"z": galaxies.redshift, "log_mass": galaxies.log_mass})
        found = radiocnn.stack(image, catalogue, slice=GRID, **files)
        truth = [galaxies.flux_ujy[found.sources["slice"] == i].mean() for i in range(len(slices))]
        return {key: np.array(found.slices[key]) for key in ("mean_flux", "mean_flux_std")} | {"true_mean_flux": truth}

    names = ["deep", "tapered", "mosaic"]
    cases = [
        (name, cached(given.out / "slices" / f"{name}-{k}.json", partial(case, name, k)))
        for k, name in zip(range(how_many(given, 12, 1)), cycle(names))
    ]
    for chosen in dict.fromkeys([*(name for name, _ in cases), "all"]):
        own = [found for name, found in cases if chosen in (name, "all")]
        found, error, truth = (
            np.array([one[key] for one in own]) for key in ("mean_flux", "mean_flux_std", "true_mean_flux")
        )
        ratios = found.sum(axis=1) / truth.sum(axis=1) - 1
        bias = f"{ratios.mean():+.1%} +- {ratios.std() / math.sqrt(max(len(own) - 1, 1)):.1%}"
        rows.append([chosen, len(own), within_errors(own, "mean_flux"), bias, float(np.median(error))])
    print_table(
        ["", "fields", "means held at 68% / 95%", "bias of the slices' summed means", "median error, uJy"], rows
    )


def speed(given):
    """CPU time, and the peak memory of the process so far. The last catalogue is random positions."""
    mock = radiocnn.mock_field(galaxy_recipe("emu-paper", 0, 256 if given.small else 1024))
    twenty = {"z": [0.1, 0.5, 0.8, 1.1, 1.5, 4], "log_mass": [9.5, 9.8, 10.1, 10.5, 12]}
    large = radiocnn.mock_field(radiocnn.load_recipe("emu-paper").resized(pixels=256 if given.small else None))
    x, y, z, mass = np.random.default_rng(0).random((4, 10**4 if given.small else 10**6))
    many = radiocnn.Catalogue.from_pixels(*np.array([x, y]) * large.restored.shape[0] - 0.5, large.restored.wcs)
    many, rows = replace(many, columns={"z": 0.1 + 2 * z, "log_mass": 9.5 + 1.5 * mass}), []
    radiocnn.stack(mock.restored, mock.catalogue)  # it pays for the imports
    jobs = {
        "one slice": (mock, mock.catalogue, {}),
        "20 slices": (mock, mock.catalogue, {"slice": twenty}),
        "with luminosity functions": (mock, mock.catalogue, {"slice": twenty, "redshift": "z"}),
        "the same, larger": (large, many, {"slice": twenty, "redshift": "z"}),
    }
    for name, (field, catalogue, options) in list(jobs.items())[: 1 if given.small else None]:
        start = time.process_time()
        radiocnn.stack(field.restored, catalogue, psf=field.psf, noise_map=field.noise_map, **options)
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        rows.append([name, field.restored.shape[0], len(catalogue.ra_deg), time.process_time() - start, memory])
    print_table(["", "pixels a side", "positions", "CPU s", "GB"], rows)


def sdc1(given):
    """Its truth is the catalogue, sliced by true flux."""
    folder, edges = given.samples / "sdc1", np.geomspace(0.1, 100, 7)
    truth = np.loadtxt(folder / "truth.txt.gz")
    catalogue = Table({"ra": truth[:, 3], "dec": truth[:, 4], "flux": 1e6 * truth[:, 5]})
    found = radiocnn.stack(
        folder / "image.fits", catalogue, slice={"flux": edges}, primary_beam=folder / "primary_beam.fits"
    )
    rows = []
    for label, row in zip(found.labels, found.slices, strict=True):
        mean = catalogue["flux"][found.sources["slice"] == row["slice"]].mean()
        ratio, error = row["mean_flux"] / mean, row["mean_flux_std"] / mean
        rows.append([label, row["n_sources"], float(mean), f"{ratio:.3f} +- {error:.3f}", float(row["peak_fraction"])])
    print_table(["uJy", "sources", "true mean", "measured over true", "peak over flux"], rows)


if __name__ == "__main__":
    arguments(
        __doc__,
        {"skies": skies, "points": points, "catalogues": catalogues, "wsclean": wsclean, "sdc1": sdc1, "speed": speed},
    )
