"""Replacement schemes. A new one is one file and one line here."""

from nismo.core import validate
from nismo.nested.schemes.base import SchemeSettings
from nismo.nested.schemes.draws import FixedMorph
from nismo.nested.schemes.ensemble import EnsembleWalk
from nismo.nested.schemes.metropolis import MetropolisWalk
from nismo.nested.schemes.sobol import SobolMorph

SCHEMES: dict[str, type[SchemeSettings]] = {
    "fixed_morph": FixedMorph,
    "sobol_morph": SobolMorph,
    "s-rwalk": MetropolisWalk,
    "en-rwalk": EnsembleWalk,
}


def resolve(scheme: str | SchemeSettings) -> SchemeSettings:
    """The settings record for a scheme given by name or as a record."""
    if isinstance(scheme, SchemeSettings):
        return scheme
    return SCHEMES[validate.one_of("proposal_scheme", scheme, SCHEMES)]()
