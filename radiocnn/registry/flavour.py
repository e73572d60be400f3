"""What makes a registered version an MLflow model: an ``MLmodel`` file that names a loader, and carries no code."""

import json
import platform
from pathlib import Path

DATA = "data"  # the model's own folder, beside that file
LOADER = "radiocnn.serving"
PARAMETERS = {"seed": "long", "frequency": "string", "unit": "string", "beam": "string"}


def write_description(folder: Path) -> None:
    """As JSON, which is YAML too. It lists no requirements, so MLflow never fetches a package for it."""
    parameters = [
        {"name": name, "type": kind, "default": "" if kind == "string" else 0, "shape": None}
        for name, kind in PARAMETERS.items()
    ]
    flavour = {"loader_module": LOADER, "data": DATA, "python_version": platform.python_version()}
    signature = {"inputs": None, "outputs": None, "params": json.dumps(parameters)}
    (folder / "MLmodel").write_text(
        json.dumps({"flavors": {"python_function": flavour}, "signature": signature}, indent=1)
    )
