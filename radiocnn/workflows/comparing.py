"""``radiocnn compare``."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from astropy.table import Table

from radiocnn.report.results import comparison_table, write_comparison
from radiocnn.runtime.output import require_free, whole
from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.counts import Counts
from radiocnn.workflows.options import documented

Result = Counts | str | Path


@documented
def compare(
    results: Sequence[Result] | Mapping[str, Result], *, out: str | Path | None = None, overwrite: bool = False
) -> Table:
    """Put several results on one plot and in one table.

    Parameters
    ----------
    results : list or dict of Counts or path
        Results or their folders. They are shown at the frequency of the first.

    Returns
    -------
    Table
        The rows of all the results.

    Examples
    --------
    >>> table = radiocnn.compare(["network", "pofd"], out="both")
    """
    given = results.values() if isinstance(results, Mapping) else results
    require_free(out, overwrite, "comparison", [result for result in given if not isinstance(result, Counts)])
    if not results:
        raise Refusal("There is nothing to compare; give one or more result folders.")
    if not isinstance(results, Mapping):
        labels = [
            result.meta["method"] if isinstance(result, Counts) else Path(result).resolve().name for result in results
        ]
        labels = [f"{label} ({i + 1})" if labels.count(label) > 1 else label for i, label in enumerate(labels)]
        results = dict(zip(labels, results, strict=True))
    loaded = {label: result if isinstance(result, Counts) else Counts.read(result) for label, result in results.items()}
    frequency_hz = next(iter(loaded.values())).meta["frequency_hz"]
    loaded = {
        label: counts.at_frequency(frequency_hz, counts.meta["spectral_index"]) for label, counts in loaded.items()
    }
    if out is not None:
        with whole(out, overwrite) as draft:
            draft.mkdir()
            write_comparison(loaded, draft)
    return comparison_table(loaded)
