"""The registry of sources of draws."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from nismo.core.errors import InputError
from nismo.core.extras import classes
from nismo.model.draws import containers, libraries
from nismo.model.draws.table import Names, Table

Reader = Callable[[Any, Names], Table]

# Keyed by top-level package and class name, so that no library is imported to recognise it.
READERS: dict[str, Reader] = {
    "nismo.NISMOResult": libraries.read_result,
    "nismo.Table": lambda source, names: source,
    "anesthetic.Samples": libraries.read_anesthetic,
    "arviz.InferenceData": libraries.read_arviz,
    "bilby.Result": libraries.read_bilby,
    "cmdstanpy.CmdStanMCMC": libraries.read_cmdstan,
    "dynesty.DynamicSampler": libraries.read_dynesty,
    "dynesty.Results": libraries.read_dynesty,
    "dynesty.Sampler": libraries.read_dynesty,
    "emcee.Backend": libraries.read_emcee,
    "emcee.EnsembleSampler": libraries.read_emcee,
    "getdist.MCSamples": libraries.read_getdist,
    "xarray.DataArray": libraries.read_data_array,
    "xarray.DataTree": libraries.read_arviz,
    "xarray.Dataset": libraries.read_arviz,
}


def reader_for(source: Any) -> Reader:
    for kind in classes(source):
        if reader := READERS.get(kind):
            return reader
    if isinstance(source, str | os.PathLike):
        raise InputError("draws is a path. Read the file with its own library, and pass that.")
    if isinstance(source, list | tuple) and source and containers.as_record(source[0]):
        return containers.read_records
    if isinstance(source, Mapping):
        return containers.read_mapping
    if getattr(getattr(source, "dtype", None), "names", None):
        return containers.read_structured
    return containers.read_frame if hasattr(source, "columns") else containers.read_array
