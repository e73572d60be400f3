"""A self-contained HTML page. Everything that goes into it is escaped."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

COLOURS = ("#0b5cad", "#c8501e", "#1a8660", "#8a4fb0", "#a88400", "#555555")
_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("radiocnn.report"), autoescape=True, trim_blocks=True)


@dataclass(frozen=True)
class Section:
    """A heading, a paragraph, then a figure and a table if there are any. The table's first row is its header."""

    title: str
    text: str = ""
    figure: Figure | None = None
    table: Sequence[Sequence[Any]] = ()
    facts: dict[str, Any] = field(default_factory=dict)
    dpi: int = 110

    @property
    def picture(self) -> str:
        assert self.figure is not None
        for axes in self.figure.axes:
            axes.xaxis.set_minor_formatter(NullFormatter())  # on a short log axis they overlap
        buffer = io.BytesIO()
        self.figure.savefig(buffer, format="png", dpi=self.dpi, pil_kwargs={"compress_level": 3})
        return base64.b64encode(buffer.getvalue()).decode()


def panels(
    n_rows: int = 1, n_columns: int = 1, height: float = 4.2, width: float = 9.0, **options: Any
) -> tuple[Figure, Any]:
    """A figure and its axes, flattened. It needs no display and touches no global state.

    Margins are fixed, in inches, because Matplotlib's automatic layout takes as long as the drawing.
    """
    figure = Figure((width, height))
    left, right, bottom, top = 0.95, 0.3, 0.7, 0.35
    across = 0.25 if options.get("sharey") else 0.5 if n_columns > 2 else 1.1
    down = 0.1 if options.get("sharex") else 0.6 if n_columns > 2 else 0.9
    figure.subplots_adjust(
        left / width,
        bottom / height,
        1 - right / width,
        1 - top / height,
        across * n_columns / (width - left - right - across * (n_columns - 1)),
        down * n_rows / (height - bottom - top - down * (n_rows - 1)),
    )
    return figure, figure.subplots(n_rows, n_columns, squeeze=False, **options).ravel()


def save_pdf(figure: Figure, path: Path) -> None:
    """With TrueType fonts, since journals refuse Matplotlib's Type 3."""
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(path, metadata={"CreationDate": None})


def number(value: float) -> str:
    """Four significant figures, without an exponent from 0.001 to a billion."""
    rounded = float(f"{value:.4g}")
    return f"{rounded:,.0f}" if 1000 <= abs(rounded) < 1e9 else f"{rounded:g}"


def write_page(path: Path, title: str, sections: Sequence[Section]) -> None:
    page = _TEMPLATES.get_template("page.html").render(title=title, sections=sections, release=version("radiocnn"))
    path.write_text(page, "utf-8", errors="replace")
