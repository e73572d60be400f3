"""The descriptions of the options that several commands share.

A command's options are its function's parameters. The command line reads their types and defaults from the signature,
and their help from the docstring or from here. A parameter under "Other Parameters" is for Python alone.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from radiocnn.runtime.docstrings import completed

F = TypeVar("F", bound=Callable[..., Any])

SHARED = """
Parameters
----------
map : path, HDU or RadioMap, or a list of them
    Restored images of one survey.
out : path
    The folder for the results.
field_list : path or Table
    In place of the maps: a table with the column map, and any of residual, psf and so on.
residual : path, HDU or RadioMap, or a list of them
    CLEAN's residual image, one for each map.
psf : path, HDU or RadioMap, or a list of them
    The dirty beam, of all the maps or of each.
noise_map : path, HDU or RadioMap, or a list of them
    A source-free image for each map: Stokes V, or half the difference of two halves of the data.
rms_map : path, HDU or RadioMap, or a list of them
    The local noise level, one for each map.
weight_map : path, HDU or RadioMap, or a list of them
    The local weight, one over the noise squared, one for each map.
mask : path, HDU or RadioMap, or a list of them
    What to leave out: a FITS image's non-zero pixels, DS9 or CASA regions, or a MOC.
primary_beam : path, HDU or RadioMap, or a list of them
    The primary beam, of all the maps or of each, if they are not corrected for it.
frequency_map : path, HDU or RadioMap, or a list of them
    The effective frequency at each pixel, one for each map.
frequency : str or Quantity
    The map's frequency, such as 944MHz, if its header lacks it.
unit : str
    The map's unit, such as Jy/beam, if its header lacks it.
beam : str, Quantity or Beam
    The beam, as 15arcsec or 12arcsec,10arcsec,80deg, if the header lacks it.
flux_range : pair of str or Quantity
    The span of the ten bins, such as 1uJy 100uJy. Without it they are scaled to the noise.
prior_table : path or Table
    A table of counts to centre the prior on, in place of the T-RECS-like ones.
widen : float
    A factor on the prior's width.
model : str, path or Model
    name, name@alias, name/3, or a model folder.
priors : str
    scaled, or the stacking paper's table-2.
likelihood : str
    covariance, or the stacking paper's overconfident poisson.
sampler : str
    auto, dynesty or multinest.
live_points : int
    The nested sampler's live points. Importance sampling makes eight effective draws for each.
noise : str or Quantity
    The noise level, such as 16uJy, if it is known.
bin_edges : Quantity, str or list
    Report the counts in these bins, such as 10,20,50,100uJy. The fit is the same.
control : path, or a list of them
    Folders from radiocnn control, each with the image of its sky. They calibrate the instrument.
source_map : bool
    Also write source_map.fits: the flux of sources that the network predicts in each pixel, in Jy.
to_frequency : str or Quantity
    Report the counts at this frequency, such as 1.4GHz.
spectral_index : float
    The index alpha of S ~ frequency^alpha, for changes of frequency.
flux_scale_error : float
    The fractional error of the flux scale.
data : path, str, DataSet or Recipe
    A data set (.h5), a recipe (.toml) or a preset.
network : str
    pooled or paper.
settings : dict
    Hyperparameters, by name.
name : str
    The name to register the model under.
alias : str
    An alias for the new version.
seed : int
    The same seed gives the same numbers.
overwrite : bool
    Replace an earlier result at ``out``.
workers : int
    Worker processes on this machine. Without it, a command has one for each core that memory allows, and a call from
    Python has none.
scheduler : str
    The address of a running dask.distributed scheduler.
"""


def documented(function: F) -> F:
    """Add the shared options that ``function`` takes to its docstring."""
    if function.__doc__:  # python -OO drops it
        function.__doc__ = completed(function.__doc__, inspect.signature(function).parameters, SHARED)
    return function
