"""``radiocnn combine``."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from astropy.table import Table

from bayes.prior import CountModel
from radiocnn.histogram.combination import count_together
from radiocnn.histogram.settings import FitSettings, ModelName, Sampler
from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.bins import FluxBins
from radiocnn.sky.counts import Counts
from radiocnn.sky.units import Amount
from radiocnn.workflows.delivery import Delivery, picked
from radiocnn.workflows.options import documented


@documented
def combine(
    results: Sequence[Counts | str | Path],
    *,
    out: str | Path | None = None,
    independent: bool = False,
    flux_range: tuple[Amount, Amount] | None = None,
    bin_edges: Amount | None = None,
    model: ModelName | CountModel = FitSettings.model,
    prior_table: str | Path | Table | None = None,
    widen: float = FitSettings.widen,
    sampler: Sampler = FitSettings.sampler,
    live_points: int | None = None,
    to_frequency: Amount | None = None,
    spectral_index: float = Delivery.spectral_index,
    seed: int = Delivery.seed,
    overwrite: bool = False,
) -> Counts:
    """Combine results of separate fields, or fit another model to one result.

    Their likelihoods are multiplied and the prior is counted once. They may differ in method, depth and frequency.
    The fit is made at the frequency of the first.

    Parameters
    ----------
    results : list of Counts or path
        Results of the pooled network or of ``pofd``, or their folders.
    independent : bool
        Let the systematic errors of results of like depth and frequency average away, as those of unlike ones do.
    flux_range : pair of str or Quantity
        The span of the ten bins at the first result's frequency, such as 1uJy 100uJy. Without it, that of them all.
    model : str or count model
        free, nodes, polynomial, or a power law with 0 to 3 breaks: A, B, C or D. From Python, also a Formula.

    Returns
    -------
    Counts
        The posterior counts.

    Examples
    --------
    >>> counts = radiocnn.combine(["deep", "wide"])
    >>> radiocnn.combine([counts], model="B").parameter_table
    """
    arguments = dict(locals())
    settings = picked(FitSettings, arguments)
    given = [results] if isinstance(results, Counts | str | Path) else list(results)
    if not given:
        raise Refusal("There is nothing to combine; give one or more result folders.")
    loaded = [one if isinstance(one, Counts) else Counts.read(one) for one in given]
    for i, (one, counts) in enumerate(zip(given, loaded, strict=True)):
        counts.require_likelihood(f"Result {i + 1}" if isinstance(one, Counts) else str(one))
    maps = _separate_maps(loaded)
    folders = [Path(one) for one in given if not isinstance(one, Counts)]
    flux_scale_error = max(one.meta.get("flux_scale_error", 0.0) for one in loaded)
    delivery = Delivery.of(arguments | {"results": folders or None, "flux_scale_error": flux_scale_error})
    loaded = [one.at_frequency(loaded[0].meta["frequency_hz"], spectral_index) for one in loaded]
    lo, hi = min(one.bins.s_lo_ujy for one in loaded), max(one.bins.s_hi_ujy for one in loaded)
    bins = FluxBins(lo, hi) if flux_range is None else FluxBins.parse(flux_range)
    counts = count_together(loaded, bins, settings, independent, delivery.rng)
    names = [name for name, _ in maps]
    inputs = {"image": names[0] if len(names) == 1 else names} if names else {}
    return delivery.deliver(counts.noting(inputs=inputs, combined_maps=maps))


def _separate_maps(results: Sequence[Counts]) -> list[list[str]]:
    """The name and digest of each map behind the results. One that is behind two of them is refused."""
    maps: list[list[str]] = []
    for meta in (one.meta for one in results):
        names = [name for name in meta.get("options", {}).get("maps", []) if name not in meta.get("refused", {})]
        maps += meta.get("combined_maps") or [[name, meta.get("digests", {}).get(name)] for name in names]
    times = Counter(digest for _, digest in maps if digest)
    if twice := [name for name, digest in maps if times[digest] > 1]:
        raise Refusal(f"{twice[0]} is behind two of these results, so its sky would count twice; leave one out.")
    return maps
