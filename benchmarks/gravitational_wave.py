"""A binary black hole injection: dynesty's evidence beside NISMO's, all through bilby.

Needs bilby and lalsuite. Run it on one core:

    python benchmarks/gravitational_wave.py
"""

import argparse
import tempfile
import time

import bilby
import numpy as np

import nismo

INJECTION = {
    **{"chirp_mass": 28.0, "mass_ratio": 0.8, "chi_1": 0.0, "chi_2": 0.0},
    **{"luminosity_distance": 2500.0, "theta_jn": 0.4, "psi": 2.659, "phase": 1.3},
    **{"geocent_time": 1126259642.413, "ra": 1.375, "dec": -1.2108},
}
DURATION, RATE = 2.0, 1024.0


class Counted(bilby.gw.GravitationalWaveTransient):
    calls = 0

    def log_likelihood_ratio(self, parameters=None):
        self.calls += 1
        return super().log_likelihood_ratio(parameters)


def analysis():
    """Five free parameters, a marginalised phase, and mass constraints that cut the prior."""
    bilby.core.utils.random.seed(1)
    waveform = bilby.gw.WaveformGenerator(
        duration=DURATION,
        sampling_frequency=RATE,
        frequency_domain_source_model=bilby.gw.source.lal_binary_black_hole,
        waveform_arguments={"waveform_approximant": "IMRPhenomD", "minimum_frequency": 20.0},
    )
    merger = INJECTION["geocent_time"]
    detectors = bilby.gw.detector.InterferometerList(["H1", "L1"])
    detectors.set_strain_data_from_power_spectral_densities(RATE, DURATION, merger - 1.5)
    detectors.inject_signal(waveform_generator=waveform, parameters=dict(INJECTION))

    prior = bilby.core.prior
    priors = bilby.gw.prior.BBHPriorDict(
        {
            **INJECTION,
            "chirp_mass": prior.Uniform(20, 40),
            "mass_ratio": prior.Uniform(0.25, 1),
            "mass_1": prior.Constraint(10, 50),
            "luminosity_distance": prior.PowerLaw(2, 500, 5000),
            "theta_jn": prior.Sine(),
            "geocent_time": prior.Uniform(merger - 0.05, merger + 0.05),
            "phase": prior.Uniform(0, 2 * np.pi, boundary="periodic"),
        }
    )
    return Counted(detectors, waveform, priors=priors, phase_marginalization=True), priors


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nlive", type=int, default=1000, help="dynesty's live points")
    parser.add_argument("--seeds", type=int, default=3, help="runs of NISMO from each start")
    parser.add_argument("--outdir", help="keep bilby's results here; it reuses any that it finds")
    args = parser.parse_args()
    bilby.core.utils.setup_logger(log_level="WARNING")
    likelihood, priors = analysis()

    def sample(folder, label, **options):
        result = bilby.run_sampler(likelihood, priors, outdir=folder, label=label, **options)
        return result, result.log_bayes_factor, result.log_evidence_err

    def from_draws(result, seed):
        found = nismo.bilby.evidence(result, likelihood, priors, use_ratio=True, rng=seed)
        return found, found.logz, found.logzerr

    def row(label, run, *given, **options):
        likelihood.calls, start = 0, time.process_time()
        result, value, error = run(*given, **options)
        seconds = time.process_time() - start
        print(f"| {label} | {value:.3f} ± {error:.3f} | {likelihood.calls:,} | {seconds:.0f} |")
        return result

    print("| Run | ln Bayes factor against noise | Likelihood calls | CPU seconds |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.outdir or scratch
        # Uniform draws from ellipsoids are dynesty's cheapest method in so few dimensions.
        settings = {"nlive": args.nlive, "sample": "unif", "bound": "multi", "seed": 1}
        quiet = {"print_progress": False, "check_point": False, "check_point_plot": False}
        posterior = row("dynesty", sample, folder, "dynesty", **settings, **quiet)
        for seed in range(1, args.seeds + 1):
            row(f"NISMO from dynesty's result, seed {seed}", from_draws, posterior, seed)
        for seed in range(1, args.seeds + 1):
            options = {"sampler": "nismo", "seed": seed, "progress": False}
            row(f'`sampler="nismo"`, seed {seed}', sample, folder, f"nismo{seed}", **options)


if __name__ == "__main__":
    main()
