"""Every source of draws gives the known evidence, and the same answer as the clean array."""

import io
import json
from dataclasses import replace
from functools import cache

import known
import numpy as np
import pytest
from pytest import importorskip  # noqa: PT013
from scipy import special, stats

import nismo
from nismo.model.draws import read_draws

CHAINS = known.draws(4, 500)
FLAT = CHAINS.reshape(-1, 2)
A, B = FLAT.T
WEIGHTS = np.random.default_rng(1).choice([0.25, 0.5, 1.0], len(FLAT))


def frame(**extra):
    return importorskip("pandas").DataFrame({"b": B, "note": "text", "a": A, "c": np.nan, **extra})


def structured():
    array = np.zeros(len(FLAT), [("b", float), ("label", "U3"), ("a", float)])
    array["a"], array["b"] = A, B
    return array


def tree(**variables):
    variables = variables or {"b": CHAINS[..., 1], "a": CHAINS[..., 0], "c": CHAINS}
    return importorskip("arviz_base").from_dict({"posterior": variables})


def stan_fit(folder):
    """CmdStanPy's own reading of files in CmdStan's format."""
    cmdstanpy = importorskip("cmdstanpy", minversion="2")
    stats = "lp__,accept_stat__,stepsize__,treedepth__,n_leapfrog__,divergent__,energy__"
    sample = {"num_samples": 500, "num_warmup": 10, "algorithm": "hmc", "max_depth": 10}
    config = {f"stan_{part}_version": "2" for part in ("major", "minor", "patch")}
    config |= {"model_name": "m", "method": {"value": "sample", "sample": sample}}
    for i, chain in enumerate(CHAINS, 1):
        lines = [f"{stats},theta.1,theta.2", "# Adaptation terminated"]
        lines += [f"0,1,1,1,1,0,0,{a!r},{b!r}" for a, b in chain.tolist()]
        (folder / f"m_{i}.csv").write_text("\n".join([*lines, "#", "#  Elapsed Time: 1 seconds"]))
        own = {"id": i, "output": {"file": f"m_{i}.csv"}}
        (folder / f"m_{i}_config.json").write_text(json.dumps(config | own))
    return cmdstanpy.from_output_files(sorted(map(str, folder.iterdir())))


EQUAL = {
    "list": FLAT.tolist,
    "chains first": lambda: CHAINS,
    "steps first": lambda: CHAINS.swapaxes(0, 1),
    "dict": lambda: {"b": B, "seed": 3, "tags": [[1], [1, 2]], "a": A},
    "dict of chains": lambda: {"b": CHAINS[..., 1], "a": CHAINS[..., 0], "c": CHAINS},
    "structured": structured,
    "frame": frame,
    "numbered frame": lambda: importorskip("pandas").DataFrame(FLAT),
    "interleaved frame": lambda: frame(chain=np.arange(2000) // 500).iloc[
        np.arange(2000).reshape(4, -1).T.ravel()
    ],
    "unequal chains": lambda: [FLAT[:700], FLAT[700:]],
    "list of frames": lambda: [frame()[:700], frame()[700:][["a", "b"]]],
    "list of dicts": lambda: [{"b": b, "a": a} for a, b in CHAINS.swapaxes(1, 2)],
    "rows as dicts": lambda: frame().to_dict("records"),
    "rows as named tuples": lambda: list(frame().itertuples()),
    "rows as series": lambda: [row for _, row in frame().iterrows()],
    "rows as records": lambda: list(structured()),
    "DataTree": tree,
    "Dataset": lambda: tree()["posterior"].to_dataset().transpose("draw", "chain", ...),
    "DataArray": lambda: tree()["posterior"].to_dataset()[["b", "a"]].to_dataarray(),
    "extracted": lambda: importorskip("arviz_base").extract(tree()),
}
WEIGHTED = {
    "weight column": lambda: frame(weight=WEIGHTS),
    "GetDist": lambda: importorskip("getdist").MCSamples(
        samples=np.c_[B, A, A + B], weights=WEIGHTS, names=["b", "a", "c*"]
    ),
    "unnamed GetDist": lambda: importorskip("getdist").MCSamples(samples=FLAT, weights=WEIGHTS),
    "anesthetic": lambda: importorskip("anesthetic").MCMCSamples(
        np.c_[B, A], columns=["b", "a"], weights=WEIGHTS, logL=A, labels=["$b$", "$a$"]
    ),
    "unnamed anesthetic": lambda: importorskip("anesthetic").Samples(FLAT, weights=WEIGHTS, logL=A),
}


def run(source, names=known.NAMES, **options):
    found = nismo.evidence(known.model(names), source, rng=1, **options)
    known.assert_evidence(found)
    return found.logz


@cache
def clean(weighted):
    return run(FLAT, weights=WEIGHTS if weighted else None)


@pytest.mark.parametrize("name", [*EQUAL, *WEIGHTED])
def test_same_as_the_clean_array(name):
    source = {**EQUAL, **WEIGHTED}[name]()
    found = read_draws(source, known.NAMES)
    np.testing.assert_array_equal(found.points, FLAT)
    np.testing.assert_array_equal(found.weights, WEIGHTS if name in WEIGHTED else 1)
    assert run(source) == clean(name in WEIGHTED)


@pytest.mark.parametrize("names", [("theta[0]", "theta[1]"), ("theta[1]", "theta[2]")])
def test_vectors_count_from_zero_or_one(names, tmp_path):
    labelled = tree(theta=CHAINS)["posterior"].to_dataset().assign_coords(theta_dim_0=["u", "v"])
    fit = stan_fit(tmp_path)
    sources = {"theta": CHAINS}, {"theta": FLAT}, tree(theta=CHAINS), labelled, fit, fit.draws_pd()
    for source in sources:
        np.testing.assert_array_equal(read_draws(source, names).points, FLAT)
    assert run(fit.draws_pd(), names) == clean(False)
    assert read_draws(fit, None).names == ("theta[1]", "theta[2]")
    flipped = read_draws(labelled, ["theta[v]", "theta[u]"])
    np.testing.assert_array_equal(flipped.points, FLAT[:, ::-1])


def test_the_inference_data_of_arviz_before_1():
    arviz = importorskip("arviz")
    if not arviz.__version__.startswith("0."):
        pytest.skip("ArviZ 1 has only the DataTree")
    assert run(arviz.from_dict({"b": CHAINS[..., 1], "a": CHAINS[..., 0]})) == clean(False)


def test_matrix_elements_are_matched_by_index():
    values = np.random.default_rng(0).normal(size=(50, 2, 3))
    found = read_draws({"m": values}, ["m[1, 0]", "m[0,2]"])
    np.testing.assert_array_equal(found.points, np.c_[values[:, 1, 0], values[:, 0, 2]])


def test_names_come_from_the_draws_when_none_are_given():
    source = {"a": A, "v": FLAT, "lp__": A, "log_weight": np.log(WEIGHTS) - 900}
    found = read_draws(source, None)
    assert found.names == ("a", "v[0]", "v[1]")
    np.testing.assert_allclose(found.weights, WEIGHTS)
    assert nismo.MorphProposal.fit({"b": B, "a": A}, groups=[]).param_names == ("b", "a")


def test_a_parameter_may_be_called_weight():
    found = read_draws({"weight": A, "chain": B}, ["weight", "chain"])
    np.testing.assert_array_equal(found.points, FLAT)
    np.testing.assert_array_equal(found.weights, 1)


def test_weights_follow_their_rows():
    found = read_draws(CHAINS.swapaxes(0, 1), known.NAMES, WEIGHTS.reshape(4, -1).T)
    np.testing.assert_array_equal(found.weights, WEIGHTS)


def test_more_walkers_than_steps():
    walks = known.draws(1, 200) + 0.01 * np.random.default_rng(0).normal(size=(30, 200, 2))
    expected = walks.swapaxes(0, 1).reshape(-1, 2)
    for source in walks, walks.swapaxes(0, 1):
        np.testing.assert_array_equal(read_draws(source, None).points, expected)


@pytest.mark.parametrize(
    ("source", "names", "message"),
    [
        ({"a": A, "c": B}, known.NAMES, "no column for 'b'; they have 'a', 'c'"),
        ({"a": A, "b": B[1:]}, known.NAMES, r"'b' have shape \(1999,\)"),
        ({"a": A, "b": FLAT}, known.NAMES, r"'b' have shape \(2000, 2\)"),
        ({"a": A, "b": ["x"] * len(A)}, known.NAMES, "'b' must be an array of real numbers"),
        ({"a": A, "b": np.ma.masked_less(B, -20)}, known.NAMES, "b = nan"),
        ({"t": FLAT}, ["t[0]", "t[2]"], r"no column for 't\[2\]'"),
        ({"t": FLAT}, None, "2 chains of a scalar or one chain of a vector"),
        ({}, None, "numeric columns"),
        (FLAT.T, known.NAMES, "2000 columns"),
        (FLAT[:0], known.NAMES, "There must be draws"),
        (CHAINS[None], known.NAMES, "must have shape"),
        ([{"a": 1.0, "b": 2.0}, {"a": 2.0}], known.NAMES, "Draw 1 has b = nan"),
        ("chain.h5", known.NAMES, "is a path"),
    ],
)
def test_unusable_draws_name_the_cause(source, names, message):
    with pytest.raises(nismo.InputError, match=message):
        read_draws(source, names)


def test_a_repeated_column_is_refused():
    source = importorskip("pandas").DataFrame(np.c_[A, B, A], columns=["a", "b", "b"])
    with pytest.raises(nismo.InputError, match="more than one column for 'b'"):
        read_draws(source, known.NAMES)


def log_posterior(x):
    return known.log_likelihood(x) + known.log_prior(x)


def emcee_run(start, log_prob=log_posterior, steps=900, **options):
    emcee = importorskip("emcee")
    sampler = emcee.EnsembleSampler(16, 2, log_prob, **options)
    state = np.random.RandomState(0)
    sampler.run_mcmc(
        emcee.State(state.normal(start, 1e-4, (16, 2)), random_state=state.get_state()), steps
    )
    return sampler


@pytest.mark.parametrize("start", [known.MEAN, known.MEAN + 300 * known.SD])
def test_emcee_burn_in_is_dropped(start):
    sampler = emcee_run(start, vectorize=True)
    points = read_draws(sampler, known.NAMES).points
    kept = sampler.get_chain()[-len(points) // 16 :].swapaxes(0, 1)
    assert 400 < kept.shape[1] < 880
    assert np.abs((points - known.MEAN) / known.SD).max() < 5
    assert (kept[:, 0].std(axis=0) > 0.5 * known.SD).all()
    assert run(sampler) == run(sampler.backend) == run(kept.reshape(-1, 2))


def test_emcee_walkers_outside_the_prior_have_no_weight():
    def log_prob(x):
        return log_posterior(x) if x[0] < 1e6 else -np.inf

    start = np.vstack([[1e12, 0], np.tile(known.MEAN, (15, 1))])
    with np.errstate(invalid="ignore"):
        found = read_draws(emcee_run(start, log_prob, steps=200), known.NAMES)
    np.testing.assert_array_equal(found.weights == 0, found.points[:, 0] > 1e6)
    assert np.mean(found.weights == 0) == 1 / 16


def test_emcee_through_arviz_whose_steps_come_first():
    sampler = emcee_run(known.MEAN, steps=10)
    source = importorskip("arviz_base").from_emcee(sampler, var_names=["b", "a"], slices=[1, 0])
    expected = sampler.get_chain().swapaxes(0, 1).reshape(-1, 2)
    np.testing.assert_array_equal(read_draws(source, known.NAMES).points, expected)


def test_emcee_file(tmp_path):
    importorskip("h5py")
    backend = importorskip("emcee").backends.HDFBackend
    emcee_run(known.MEAN, steps=150, backend=backend(tmp_path / "chain.h5"))
    reader = backend(tmp_path / "chain.h5", read_only=True)
    assert run(reader) == run(emcee_run(known.MEAN, steps=150))


def test_emcee_names_are_matched():
    def log_prob(p):
        return log_posterior(np.array([p["a"], p["b"]]))

    sampler = emcee_run(known.MEAN[::-1], log_prob, parameter_names=["b", "a"])
    assert run(sampler) == run(read_draws(sampler.backend, None).points[:, ::-1])


def test_an_empty_emcee_sampler_is_refused():
    with pytest.raises(nismo.InputError, match="emcee chain is empty"):
        read_draws(importorskip("emcee").EnsembleSampler(8, 2, known.log_prior), known.NAMES)


def test_dynesty():
    sampler = importorskip("dynesty").NestedSampler(
        known.log_likelihood,
        lambda u: known.WIDTH * special.ndtri(u),
        2,
        nlive=200,
        rstate=np.random.default_rng(0),
    )
    sampler.run_nested(print_progress=False)
    results = sampler.results
    assert (
        run(results) == run(sampler) == run(results.samples, weights=results.importance_weights())
    )


def test_a_result_is_a_source():
    first = known.result()
    assert run(first) == run(first.all_points, weights=first.posterior_weights)
    np.testing.assert_array_equal(read_draws(first, ["b", "a"]).points, first.all_points[:, ::-1])
    unnamed = replace(first, parameter_names=("x0", "x1"))
    np.testing.assert_array_equal(read_draws(unnamed, known.NAMES).points, first.all_points)


def read_csv(header, columns, **options):
    separator = " " if "sep" in options else ","
    rows = (separator.join(map(repr, row)) for row in np.column_stack(columns).tolist())
    text = io.StringIO("\n".join([header, *rows]))
    return importorskip("pandas").read_csv(text, float_precision="round_trip", **options)


ROWS, SPACES = np.arange(len(FLAT)), {"sep": r"\s+"}


@pytest.mark.parametrize("names", [("a", "b"), None])
@pytest.mark.parametrize(
    ("header", "columns", "options"),
    [
        ("# weight,a,b", (WEIGHTS, A, B), {}),
        ("# weight a b", (WEIGHTS, A, B), SPACES),
        ("#weight a b", (WEIGHTS, A, B), SPACES),
        ("# a, b ,Weight", (A, B, WEIGHTS), {}),
        (",a,b,.log_weight", (ROWS, A, B, np.log(WEIGHTS) - 900), {}),
        ("A,B,weights", (A, B, WEIGHTS), {"dtype": str}),
        (",1,0,weight", (ROWS, B, A, WEIGHTS), {}),
    ],
)
def test_headers_as_people_save_them(header, columns, options, names):
    found = read_draws(read_csv(header, columns, **options), names)
    np.testing.assert_array_equal(found.points, FLAT)
    np.testing.assert_allclose(found.weights, WEIGHTS)


@pytest.mark.parametrize(
    ("names", "keys"),
    [
        (["theta[0]", "theta[1]"], ["theta.1", "theta.2"]),
        (["theta.1", "theta.2"], ["theta.0", "theta.1"]),
        (["m[0,0]", "m[0,1]"], ["m.1.1", "m.1.2"]),
        (["m[p,u]", "m[p,v]"], ["m[p, u]", "m[p, v]"]),
        (["M", "m"], ["M", "m"]),
        (["Weight", "log g"], ["weight", " Log_G"]),
    ],
)
def test_names_as_libraries_write_them(names, keys):
    found = read_draws(dict(zip(keys[::-1], (B, A), strict=True)), names)
    np.testing.assert_array_equal(found.points, FLAT)
    assert (found.weights == 1).all()


@pytest.mark.parametrize(
    ("keys", "names", "message"),
    [
        (["m", "b"], ["M", "m"], "no column for 'M'"),
        (["Aa", "aA"], ["aa"], "more than one column"),
        (["t.1", "t[1]"], ["t[0]"], "more than one column"),
    ],
)
def test_loose_names_are_never_guessed(keys, names, message):
    with pytest.raises(nismo.InputError, match=message):
        read_draws(dict(zip(keys, (A, B), strict=True)), names)


def test_a_decimal_comma_is_not_taken_for_a_label():
    with pytest.raises(nismo.InputError, match="real numbers"):
        read_draws(frame(c=[f"{x:.3f}".replace(".", ",") for x in A]), None)


def test_the_frames_of_inference_data():
    keys = ["chain", ("posterior", "t[0]", "p"), ("posterior", "t[1]", "q"), ("prior", "t[0]", "p")]
    columns = dict(zip(keys, (ROWS // 500, A, B, B), strict=True))
    found = read_draws(importorskip("pandas").DataFrame(columns), ["t[0]", "t[1]"])
    np.testing.assert_array_equal(found.points, FLAT)


def test_coordinates():
    def labelled(labels):
        return tree(t=CHAINS)["posterior"].to_dataset().assign_coords(t_dim_0=labels)

    for labels, names in [
        ([2020, 2019], ["t[0]", "t[1]"]),
        ([2020, 2019], ["t[2020]", "t[2019]"]),
        ([2, 1], ["t[2]", "t[1]"]),
        (["St Paul", "b"], ["t[St Paul]", "t[b]"]),
    ]:
        np.testing.assert_array_equal(read_draws(labelled(labels), names).points, FLAT)
    with pytest.raises(nismo.InputError, match="coordinates"):
        read_draws(labelled([2, 1]), ["t[0]", "t[1]"])


@pytest.mark.parametrize("key", ["weight", "log_weight"])
def test_chains_keep_their_weights_relative_to_each_other(key):
    weights = WEIGHTS * np.repeat([1, 0.01], 1000)
    column = weights if key == "weight" else np.log(weights) + 2000
    chains = [{"a": A[k], "b": B[k], key: column[k]} for k in (slice(1000), slice(1000, None))]
    np.testing.assert_allclose(read_draws(chains, ["a", "b"]).weights, weights)


@pytest.mark.parametrize("export", ["to_getdist", "to_arviz"])
def test_our_own_exports_of_names_that_they_change(export):
    importorskip({"to_getdist": "getdist", "to_arviz": "arviz_base"}[export])
    names = ("m[p, u]", "R/R* ?")
    model = nismo.CallableModel.from_log_density(lambda x: -(x * x).sum(1), 2, names)
    result = nismo.evidence(model, np.random.default_rng(0).normal(0, 0.7, (500, 2)), rng=0)
    found = read_draws(getattr(result, export)(), names)
    assert set(map(tuple, found.points)) <= set(map(tuple, result.all_points))


def test_von_mises_draws_lie_within_one_turn_of_zero():
    law = stats.vonmises(2, loc=3)
    model = nismo.CallableModel.from_priors({"angle": law}, lambda x: np.zeros(len(x)))
    result = nismo.evidence(model, law.rvs(2000, random_state=0), rng=0)
    known.assert_evidence(result, 0)
