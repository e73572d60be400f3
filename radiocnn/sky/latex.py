"""LaTeX tables of counts and of parameters. They need no package."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from radiocnn.sky.counts import Counts

_ESCAPES = str.maketrans(
    {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " ", "\r": " "}
)
_ESCAPES |= str.maketrans({character: "\\" + character for character in "&%$#_{}"})
_MOST_DECIMALS = 5  # past that, a power of ten is taken out


def subject(meta: Mapping[str, Any]) -> str:
    """What was counted."""
    image = meta.get("inputs", {}).get("image", "a forecast")
    return f"{len(image)} maps" if isinstance(image, list) else Path(image).name


def counts_latex(counts: "Counts") -> str:
    def cell(row: Any, name: str) -> str:
        if row["upper_limit"]:
            return _rounded("<{}", row[f"{name}_hi95"], row[f"{name}_hi95"])
        return _with_errors(row[name], row[f"{name}_lo68"], row[f"{name}_hi68"])

    def flux(value: float) -> str:
        return f"{float(f'{value:.3g}'):.{max(2 - math.floor(math.log10(value) + 2e-4), 0)}f}"

    def line(row: Any) -> list[str]:
        others = [f"{100 * row[name] / max(row['n'], 1e-300):.1f}" for name in ("n_cosmic_std", "n_flux_scale_std")]
        return [
            f"{flux(row['s_lo'])}--{flux(row['s_hi'])}",
            flux(math.sqrt(row["s_lo"] * row["s_hi"])) + r"\rlap{$^\dagger$}" * bool(row["mostly_prior"]),
            cell(row, "n"),
            cell(row, "s25_dnds"),
            *(["", ""] if row["upper_limit"] else others),
        ]

    notes = (
        r"Errors are 68\% highest-density intervals and limits are 95\%; both include the marginalised nuisances. "
        r"Cosmic variance ($\sigma_{\rm cv}$) and the flux scale ($\sigma_{\rm fs}$) add to them in quadrature. "
        r"$\dagger$ marks bins that are mostly prior."
    )
    notes += " Below the line, counts above 6 rms are fitted to the map's peaks." * bool(counts.bright)
    header = [
        ["$S$", r"$S_{\rm c}$", "$n$", r"$S_{\rm c}^{2.5}\,dN/dS$", r"$\sigma_{\rm cv}$", r"$\sigma_{\rm fs}$"],
        [r"($\mu$Jy)", r"($\mu$Jy)", "(deg$^{-2}$)", r"(Jy$^{1.5}$\,sr$^{-1}$)", r"(\%)", r"(\%)"],
    ]
    parts = [[line(row) for row in part.table] for part in (counts, counts.bright) if part]
    return _table("table*", _caption("Source counts", counts.meta, "frequency_hz") + notes, "crrrrr", [header, *parts])


def parameters_latex(counts: "Counts") -> str:
    rows = [
        [rf"\texttt{{{row['parameter'].translate(_ESCAPES)}}}", _with_errors(row["median"], row["lo68"], row["hi68"])]
        for row in counts.parameter_table
    ]
    caption = _caption(f"Parameters of the model {counts.meta['model']}", counts.meta, "observed_frequency_hz")
    notes = r"Values are medians, with 68\% highest-density intervals."
    return _table("table", caption + notes, "lr", [[["parameter", "value"]], rows])


def _caption(title: str, meta: Mapping[str, Any], frequency: str) -> str:
    frequency_mhz = meta.get(frequency, meta["frequency_hz"]) / 1e6
    return f"{title} of {subject(meta)} at {frequency_mhz:.5g} MHz, by {meta['method']}. ".translate(_ESCAPES)


def _with_errors(value: float, lo: float, hi: float) -> str:
    """All three to one decimal place: that of the second figure of the interval's half-width."""
    return _rounded("{}^{{+{}}}_{{-{}}}", (hi - lo) / 2 or abs(value), value, max(hi - value, 0), max(value - lo, 0))


def _rounded(form: str, scale: float, *values: float) -> str:
    decimals = 1 - math.floor(np.log10(scale or 1))
    power = 1 - decimals if abs(decimals) > _MOST_DECIMALS else 0
    decimals += power
    text = form.format(*(f"{round(value / 10.0**power, decimals):.{max(decimals, 0)}f}" for value in values))
    return rf"${text} \times 10^{{{power}}}$" if power else f"${text}$"


def _table(kind: str, caption: str, columns: str, parts: Sequence[Sequence[Sequence[str]]]) -> str:
    body = "".join("".join(" & ".join(row) + " \\\\\n" for row in part) + "\\hline\n" for part in parts)
    return (
        f"\\begin{{{kind}}}\n\\caption{{{caption}}}\n\\centering\n\\renewcommand{{\\arraystretch}}{{1.3}}\n"
        f"\\begin{{tabular}}{{{columns}}}\n\\hline\n{body}\\end{{tabular}}\n\\end{{{kind}}}\n"
    )
