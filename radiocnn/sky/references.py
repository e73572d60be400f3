"""Published counts that reach these fluxes, each at 1.4 GHz."""

import numpy as np

from bayes.curve import trecs_like
from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.counttable import PRESETS, CountPoints, read_count_points

# Hopkins et al. (2003, AJ 125, 465): log10(S^2.5 dN/dS) as a polynomial in log10(S / mJy), from 0.05 to 1000 mJy.
_HOPKINS = (0.859, 0.508, 0.376, -0.049, -0.121, 0.057, -0.008)
LABELS = {
    "de-zotti": "de Zotti et al. (2010)",
    "hopkins": "Hopkins et al. (2003)",
    "skads": "SKADS (Wilman et al. 2008)",
    "trecs": "T-RECS-like (Bonaldi et al. 2019)",
}
USUAL = ("de-zotti",)
MODELS = ("hopkins", "skads", "trecs")  # drawn as lines


def reference_counts(name: str, frequency_hz: float, spectral_index: float) -> CountPoints:
    """With fluxes scaled as frequency^``spectral_index``."""
    if name not in LABELS:
        raise Refusal(f"--reference must be one of {', '.join(LABELS)}, not '{name}'.")
    if name == "hopkins":
        flux_ujy = np.geomspace(50, 1e6, 130)
        points = CountPoints(flux_ujy, 10 ** np.polynomial.polynomial.polyval(np.log10(flux_ujy / 1e3), _HOPKINS))
    elif name == "trecs":
        curve = trecs_like(1.4e9, 1e-3, 1e5)
        points = CountPoints(np.exp(curve.ln_s), curve.euclidean)
    elif name == "skads":
        points = read_count_points(PRESETS / "skads_to_1mJy.csv")
    else:  # every report shows these, so they are read without pandas
        points = CountPoints(*np.loadtxt(PRESETS / "de_zotti_2010.csv", delimiter=",", comments=("#", "flux")).T)
    return points.scaled((frequency_hz / 1.4e9) ** spectral_index)
