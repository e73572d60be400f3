"""The shipped models: their intervals on maps with all their nuisances, and what they refuse."""

from dataclasses import replace

import numpy as np
from common import TEST_SEED, answer, arguments, cached, how_many
from scipy import ndimage
from scores import COVERAGE_HEADER, coverage_row, print_bins, print_table

import radiocnn
from radiocnn.simulation.skies import Family

MODELS = ["emu-paper", "emu"]


def calibration(given):
    for name in given.methods:
        model = radiocnn.load_model(name)
        data = model.recipe.resized(pixels=256 if given.small else None, seed=TEST_SEED)

        def compute(name=name, model=model, data=data):
            options = {"maps": how_many(given, 300, 20), "out": given.out / f"calibration-{name}", "overwrite": True}
            found = radiocnn.calibrate(model, data, report_only=True, **options)
            return {column: found.table[column] for column in found.table.colnames} | {"gain": found.learned_gain}

        found = cached(given.out / f"calibration-{name}.json", compute)
        table = {column: np.reshape(values, (-1, 10)) for column, values in found.items()}
        print_bins(
            {f"{name}: width without the learned features, over that with them": table["gain"][0]}
            | {
                f"{title}, {n[0]} tiles": row
                for column, title in {"rms_error": "rms error", "hdi68": "68%", "hdi95": "95%"}.items()
                for n, row in zip(table["n_tiles"], table[column], strict=True)
            }
        )


def faulty(mock, noise_ujy, rng):
    """Functions that make the map's pixels with each fault that a header would not admit to."""
    pixels, half_ujy = mock.restored.read(), noise_ujy / 2
    y, x = np.ogrid[: len(pixels), : len(pixels)]
    angle, period_px, zoom = rng.uniform(0, np.pi), 10 ** rng.uniform(0.7, 1.6), rng.choice([1.2, 1 / 1.2])
    cloud_px = 10 ** rng.uniform(0.3, 1) * mock.restored.beam.fwhm_arcsec / mock.restored.pixel_arcsec

    def clouds():
        smooth = ndimage.gaussian_filter(rng.standard_normal(pixels.shape, "f4"), cloud_px / 2.355, mode="wrap")
        return pixels + half_ujy * smooth / smooth.std()

    phase = 2 * np.pi * (x * np.cos(angle) + y * np.sin(angle)) / period_px
    return {
        "none": lambda: pixels,
        "beam 20% off": lambda: ndimage.zoom(pixels, zoom)[: len(pixels), : len(pixels)],
        "doubled noise": lambda: pixels + 3**0.5 * mock.noise_map.read(),
        "stripes": lambda: pixels + half_ujy * 2**0.5 * np.sin(phase),
        "diffuse emission": clouds,
    }


def refusals(given):
    """Maps of ``emu-paper``'s prior and nuisances. Stripes and clouds (2 to 10 beams) have half the noise's rms."""
    fields = radiocnn.load_recipe("emu-paper").resized(pixels=384 if given.small else None, seed=TEST_SEED + 3)

    def case(k):
        mock = radiocnn.mock_field(fields, k)
        return {"truth": mock.expected} | {
            fault: answer(radiocnn.infer, mock.restored.with_pixels(make()), "emu-paper")
            for fault, make in faulty(mock, fields.simulator.survey.noise_ujy, np.random.default_rng(k)).items()
        }

    cases = [cached(given.out / "refusals" / f"{k}.json", lambda k=k: case(k)) for k in range(how_many(given, 100, 1))]
    truths, rows = [found.pop("truth") for found in cases], []
    for fault in cases[0]:
        answers = [found[fault] for found in cases]
        answered = any("draws" in found for found in answers)
        rows.append(coverage_row(fault, answers, truths) if answered else [fault, len(cases), len(cases)])
    print_table(COVERAGE_HEADER, rows)


def surveys(given):
    """Many-map ``infer``. A survey's fields share counts from the prior, but each has its own noise and nuisances."""
    fields = radiocnn.load_recipe("emu").resized(pixels=384 if given.small else 1280, seed=TEST_SEED + 4)
    simulator, n_fields = fields.simulator, 2 if given.small else 16

    def case(k):
        curve = simulator.sky.draw(np.random.default_rng([simulator.seed, k]))
        survey = replace(fields, simulator=replace(simulator, sky=Family(curve)))
        maps = [radiocnn.mock_field(survey, k * n_fields + i).restored for i in range(n_fields)]
        found = {"one field": answer(radiocnn.infer, maps[0], "emu"), "union": answer(radiocnn.infer, maps, "emu")}
        return {"truth": curve.integrate(simulator.bins.edges_ujy)} | found

    cases = [cached(given.out / "surveys" / f"{k}.json", lambda k=k: case(k)) for k in range(how_many(given, 60, 1))]
    truths = [found.pop("truth") for found in cases]
    print_table(COVERAGE_HEADER, [coverage_row(kind, [found[kind] for found in cases], truths) for kind in cases[0]])


if __name__ == "__main__":
    arguments(__doc__, {"calibration": calibration, "refusals": refusals, "surveys": surveys}, MODELS)
