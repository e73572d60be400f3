"""MLflow's loader for registered models. Every stored version names this module, so it must not move."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from astropy.table import Table

import radiocnn
from radiocnn.runtime.refusal import Refusal

FILES = ("residual", "rms_map", "weight_map", "mask", "primary_beam", "frequency_map")


@dataclass(frozen=True)
class ServedModel:
    model: "radiocnn.Model"

    def predict(self, paths: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """The counts table of all the maps together, from a table of paths with a row for each. Nothing is written."""
        if isinstance(paths, dict):
            paths = {name: [value] if isinstance(value, str | Path) else value for name, value in paths.items()}
        rows = (paths.to_pandas() if isinstance(paths, Table) else pd.DataFrame(paths)).fillna("").astype(str)
        if "map" not in rows or set(rows) - {"map", *FILES}:
            raise Refusal(f"The table of paths needs the column map, and may have only {', '.join(FILES)} besides.")
        options = {name: value for name, value in (params or {}).items() if value != ""}
        if len(rows) == 1:
            options |= {"maps" if name == "map" else name: path for name, path in rows.iloc[0].items() if path}
        else:
            options["field_list"] = Table.from_pandas(rows)
        counts = radiocnn.infer(model=self.model, **options)
        noted = {name: counts.meta[name] for name in ("frequency_hz", "area_deg2")}
        return counts.table.to_pandas().assign(**noted, refused=" ".join(counts.meta.get("refused", {}).values()))


def _load_pyfunc(path: str) -> ServedModel:
    return ServedModel(radiocnn.load_model(Path(path)))
