"""What is particular to each JAX sampler's run. NumPy only, so a saved result loads without JAX."""

from dataclasses import dataclass
from typing import NamedTuple

from nismo.core.arrays import Array
from nismo.core.candidates import Candidates
from nismo.core.storage import Record


@dataclass(frozen=True, eq=False)
class MclmcInfo(Record, tag="MclmcInfo"):
    """The tuning and the diagnostics of an MCLMC run.

    Attributes
    ----------
    L, step_size
        The trajectory length and the integrator's step in preconditioned coordinates, averaged
        over the chains.
    acceptance_rate
        The mean Metropolis acceptance rate while sampling; NaN for the unadjusted variant.
    num_samples, num_chains
        The draws in each chain, and the chains.
    r_hat, effective_draws
        Each parameter's rank-normalised split R-hat, and its effective sample size. Unlike the
        result's ``ess``, that allows for autocorrelation.
    """

    L: float
    step_size: float
    acceptance_rate: float
    num_samples: int
    num_chains: int
    r_hat: Array
    effective_draws: Array


@dataclass(frozen=True, eq=False)
class SmcInfo(Record, tag="SmcInfo"):
    """The course of a tempered SMC run.

    Attributes
    ----------
    log_evidence, log_evidence_err
        The result's ``logz`` and ``logzerr``.
    num_temperature_steps, final_tempering_param
        The increments of beta that were taken, and where they ended: 1 for a finished run.
    tempering_params, step_sizes, acceptance_rates
        Beta, the inner kernel's step and its acceptance rate, after each increment.
    """

    log_evidence: float
    log_evidence_err: float
    num_temperature_steps: int
    final_tempering_param: float
    tempering_params: Array
    step_sizes: Array
    acceptance_rates: Array


class DeadParticles(NamedTuple):
    position: Array
    logdensity: Array  # of the prior
    loglikelihood: Array
    loglikelihood_birth: Array  # NaN for a draw from the prior


class DeadRun(NamedTuple):
    """A finalised run, laid out as blackjax's ``NSInfo``, so ``blackjax.ns.utils`` can read it."""

    particles: DeadParticles
    update_info: None = None


@dataclass(frozen=True, eq=False)
class NestedSamplerInfo(Record, tag="NestedSamplerInfo"):
    """The record of a nested slice sampling run.

    Attributes
    ----------
    log_evidence, log_evidence_err, ess
        The result's ``logz``, ``logzerr`` and ``ess``.
    num_dead, record
        The dead points followed by the final live ones: their number, and the points themselves.
    """

    log_evidence: float
    log_evidence_err: float
    ess: float
    num_dead: int
    record: Candidates

    @property
    def dead(self) -> DeadRun:
        """The record under blackjax's names."""
        run = self.record
        return DeadRun(DeadParticles(run.points, run.log_prior, run.log_psi, run.birth))
