"""Radio source counts below the detection threshold. Each command is a function of the same name here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import bayes  # noqa: F401  (it finds room for numba's cache, before any function asks for it)

if TYPE_CHECKING:
    from bayes.formula import Formula as Formula
    from radiocnn.calibration.coverage import Coverage as Coverage
    from radiocnn.data.recipe import Recipe as Recipe
    from radiocnn.data.recipe import load_recipe as load_recipe
    from radiocnn.data.store import DataSet as DataSet
    from radiocnn.model.model import Model as Model
    from radiocnn.runtime.parallel import cluster as cluster
    from radiocnn.runtime.progress import progress as progress
    from radiocnn.runtime.refusal import Refusal as Refusal
    from radiocnn.simulation.nuisances import Nuisances as Nuisances
    from radiocnn.sky.beam import Beam as Beam
    from radiocnn.sky.bins import FluxBins as FluxBins
    from radiocnn.sky.catalogue import Catalogue as Catalogue
    from radiocnn.sky.catalogue import read_catalogue as read_catalogue
    from radiocnn.sky.counts import Counts as Counts
    from radiocnn.sky.mapfile import read_map as read_map
    from radiocnn.sky.mapfile import write_map as write_map
    from radiocnn.sky.radiomap import RadioMap as RadioMap
    from radiocnn.workflows.calibrating import calibrate as calibrate
    from radiocnn.workflows.combining import combine as combine
    from radiocnn.workflows.comparing import compare as compare
    from radiocnn.workflows.controlling import control as control
    from radiocnn.workflows.demonstrating import demo as demo
    from radiocnn.workflows.forecasting import forecast as forecast
    from radiocnn.workflows.histograms import pofd as pofd
    from radiocnn.workflows.inferring import infer as infer
    from radiocnn.workflows.inspecting import inspect as inspect
    from radiocnn.workflows.keeping import export_model as export_model
    from radiocnn.workflows.keeping import import_model as import_model
    from radiocnn.workflows.keeping import load_model as load_model
    from radiocnn.workflows.keeping import models as models
    from radiocnn.workflows.keeping import promote_model as promote_model
    from radiocnn.workflows.measuring import measure as measure
    from radiocnn.workflows.simulating import mock_field as mock_field
    from radiocnn.workflows.simulating import simulate as simulate
    from radiocnn.workflows.stacking import stack as stack
    from radiocnn.workflows.training import train as train
    from radiocnn.workflows.tuning import tune as tune

# Exports are lazy, because importing Keras or MLflow takes seconds.
_MODULES = {
    "calibration.coverage": ["Coverage"],
    "data.recipe": ["Recipe", "load_recipe"],
    "data.store": ["DataSet"],
    "model.model": ["Model"],
    "runtime.parallel": ["cluster"],
    "runtime.progress": ["progress"],
    "runtime.refusal": ["Refusal"],
    "simulation.nuisances": ["Nuisances"],
    "sky.beam": ["Beam"],
    "sky.bins": ["FluxBins"],
    "sky.catalogue": ["Catalogue", "read_catalogue"],
    "sky.counts": ["Counts"],
    "sky.mapfile": ["read_map", "write_map"],
    "sky.radiomap": ["RadioMap"],
    "workflows.calibrating": ["calibrate"],
    "workflows.combining": ["combine"],
    "workflows.comparing": ["compare"],
    "workflows.controlling": ["control"],
    "workflows.demonstrating": ["demo"],
    "workflows.forecasting": ["forecast"],
    "workflows.histograms": ["pofd"],
    "workflows.stacking": ["stack"],
    "workflows.inferring": ["infer"],
    "workflows.inspecting": ["inspect"],
    "workflows.keeping": ["export_model", "import_model", "load_model", "models", "promote_model"],
    "workflows.measuring": ["measure"],
    "workflows.simulating": ["mock_field", "simulate"],
    "workflows.training": ["train"],
    "workflows.tuning": ["tune"],
}
_HOMES = {name: f"radiocnn.{module}" for module, names in _MODULES.items() for name in names}
_HOMES["Formula"] = "bayes.formula"
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'radiocnn' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
