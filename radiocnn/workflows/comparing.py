"""``radiocnn compare``."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from astropy.table import Table

from radiocnn.report.comparison import Compared, comparison_table, write_comparison
from radiocnn.runtime.output import require_free, whole
from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.bins import EdgeBins
from radiocnn.sky.counts import Counts
from radiocnn.sky.counttable import read_count_points
from radiocnn.sky.references import USUAL, reference_counts
from radiocnn.sky.units import Amount
from radiocnn.workflows.options import documented

Result: TypeAlias = Counts | Table | str | Path


@documented
def compare(
    results: Sequence[Result] | Mapping[str, Result],
    *,
    out: str | Path | None = None,
    label: Sequence[str] = (),
    reference: Sequence[str] = USUAL,
    bin_edges: Amount | None = None,
    to_frequency: Amount | None = None,
    overwrite: bool = False,
) -> Table:
    """Put results and tables of counts on one plot and in one table.

    They are shown at the frequency of the first result. A table that states no frequency is taken to be at the one
    where that result was observed.

    Parameters
    ----------
    results : list or dict of Counts, Table or path
        Results or their folders, and any tables of counts. A dict's keys are the labels.
    label : list of str
        A name for each, in order.
    reference : list of str
        Published counts to show: de-zotti, hopkins, skads, trecs or none. Without it, de-zotti.

    Returns
    -------
    Table
        The rows of them all, under the column ``result``.

    Examples
    --------
    >>> table = radiocnn.compare(["network", "pofd", "truth.ecsv"], reference=["hopkins"], out="both")
    """
    given = list(results.values() if isinstance(results, Mapping) else results)
    require_free(out, overwrite, "comparison", [one for one in given if isinstance(one, str | Path)])
    labels = _labels(given, label or (list(results) if isinstance(results, Mapping) else []))
    opened = [Counts.read(folder) if (folder := _folder(one)) else one for one in given]
    if not (first := next((one for one in opened if isinstance(one, Counts)), None)):
        raise Refusal("There is no result to compare with; give one or more result folders.")
    observed_hz = first.meta.get("observed_frequency_hz", first.meta["frequency_hz"])
    first = first.at_frequency(first.meta["frequency_hz"] if to_frequency is None else to_frequency)
    frequency_hz, index = first.meta["frequency_hz"], first.meta["spectral_index"]
    references = [name for name in ([reference] if isinstance(reference, str) else reference) if name != "none"]
    for name in references:
        reference_counts(name, frequency_hz, index)

    def shown(one: Result) -> Compared:
        if not isinstance(one, Counts):
            return read_count_points(one, frequency_hz, observed_hz, index)
        moved = one.at_frequency(frequency_hz)
        return moved if bin_edges is None else moved.rebinned(EdgeBins.parse(bin_edges))

    compared = {name: shown(one) for name, one in zip(labels, opened, strict=True)}
    if out is not None:
        with whole(out, overwrite) as draft:
            draft.mkdir()
            write_comparison(compared, references, draft)
    return comparison_table(compared)


def _folder(given: Result) -> Path | None:
    """That of a stored result, which may be named by its table."""
    if not isinstance(given, str | Path):
        return None
    path = Path(given)
    if path.name in ("counts.ecsv", "posterior.nc") and path.with_name("posterior.nc").exists():
        return path.parent
    return None if path.is_file() else path


def _labels(given: Sequence[Result], chosen: Sequence[str]) -> list[str]:
    def own(one: Result) -> str:
        if isinstance(one, Counts):
            return str(one.meta["method"])
        return (
            "table" if isinstance(one, Table) else folder.resolve().name if (folder := _folder(one)) else Path(one).stem
        )

    labels = [chosen] if isinstance(chosen, str) else [*map(str, chosen)] or [own(one) for one in given]
    if len(labels) != len(given):
        raise Refusal(f"There are {len(given)} to compare and {len(labels)} of --label; give one for each, in order.")
    return [f"{label} ({i + 1})" if labels.count(label) > 1 else label for i, label in enumerate(labels)]
