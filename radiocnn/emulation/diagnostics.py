"""What a report shows of a fit: the features against their prediction, and what each nuisance came to and costs."""

from typing import Any

import numpy as np

from radiocnn.emulation.posterior import Fit

_TELLING_BINS = slice(-6, None)  # the faintest bins follow the prior, whatever the nuisances


def fit_diagnostics(fit: Fit, edges_ujy: np.ndarray) -> dict[str, dict[str, Any]]:
    """A nuisance's cost is how many times wider it makes the top six bins, as a geometric mean."""
    likelihood, network = fit.likelihood, fit.likelihood.network
    weights = [zone.n_tiles for zone in likelihood.zones]
    observed = np.average([zone.features for zone in likelihood.zones], axis=0, weights=weights)
    usual = network.mean_features(likelihood.prior.centre)
    scatter = np.linalg.norm(np.linalg.inv(network.emulator.whitening), axis=0)  # of one tile
    columns = {"observed": (observed - usual) / scatter, "predicted": (observed - fit.leftover - usual) / scatter}
    columns["pulls"] = fit.pulls
    columns["names"] = np.array(network.summaries.names)
    columns["names"][network.summaries.n_fixed :] = "the learned features"
    features: dict[str, Any] = {name: values[likelihood.used] for name, values in columns.items()}
    features["left_out"] = network.summaries.learned is not None and not fit.used_learned
    names, whole = network.inputs.nuisances.names, fit.ln_sigma(edges_ujy)

    def cost(*known: str) -> float:
        return float(np.exp(np.log(whole / fit.ln_sigma(edges_ujy, known))[_TELLING_BINS].mean()))

    free = [i for i, name in enumerate(names) if name in likelihood.names]
    nuisances = {
        "names": [names[i] for i in free],
        "z": fit.nuisance_z[:, free],
        "costs": {names[i]: cost(names[i]) for i in free},
        "total_cost": cost(*names),
    }
    return {"features": features} | ({"nuisances": nuisances} if free else {})
