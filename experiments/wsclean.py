"""Do the default intervals hold on fields that WSClean imaged? Each set-up has one model, from its first field."""

import json

from common import COVERAGE_HEADER, answer, arguments, cached, coverage, coverage_row, how_many, print_bins, print_table
from wsclean_fields import SETUPS, make_field

import radiocnn

FIRST_SEED = 1000  # fields below this seed were used in development
RANGE = ("1uJy", "100uJy")


def fields(given):
    cases = {}
    for i, (name, setup) in enumerate(list(SETUPS.items())[: 1 if given.small else None]):
        model = given.out / "models" / f"wsclean-{name}"
        for k in range(how_many(given, 10, 1)):
            folder = given.out / "wsclean" / f"{name}-{k}"
            companions = make_field(folder, setup, FIRST_SEED + 100 * i + k, 512 if given.small else 1280)
            image = folder / "image.fits"
            if not model.exists():
                options = {"quick": given.small, "training_maps": 200 if given.small else 2500}
                counts = radiocnn.measure(image, flux_range=RANGE, **companions, **options)
                radiocnn.export_model(counts.meta["model"], model)

            def compute(image=image, companions=companions, model=model):
                return {
                    "network": answer(radiocnn.infer, image, model, residual=companions.get("residual")),
                    "pofd": answer(radiocnn.pofd, image, flux_range=RANGE, **companions),
                }

            truth = json.loads((folder / "truth.json").read_text())["expected"]
            cases.setdefault(name, []).append(cached(folder / "answers.json", compute) | {"truth": truth})
    cases["all"] = [case for group in cases.values() for case in group]
    columns = {
        (method, name): ([case[method] for case in group], [case["truth"] for case in group])
        for method in ("network", "pofd")
        for name, group in cases.items()
    }
    print_table(COVERAGE_HEADER, [coverage_row(f"{method}, {name}", *pair) for (method, name), pair in columns.items()])
    found = {method: coverage(*pair)[0] for (method, name), pair in columns.items() if name == "all"}
    print_bins(
        {f"{method}, bias / sigma": c.pulls.mean(axis=0) for method, c in found.items()}
        | {f"{method}, rms error": c.rms_error for method, c in found.items()}
    )


if __name__ == "__main__":
    arguments(__doc__, {"fields": fields})
