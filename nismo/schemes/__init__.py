"""Replacement schemes. A new one is one file and one line here."""

from nismo import validate
from nismo.schemes.base import SchemeSettings
from nismo.schemes.draws import FixedMorph
from nismo.schemes.ensemble import EnsembleWalk
from nismo.schemes.metropolis import MetropolisWalk
from nismo.schemes.sobol import SobolMorph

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
