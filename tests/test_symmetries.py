"""Every copy of a mode is counted, from draws of one."""

import math
from dataclasses import replace

import numpy as np
import pytest
from cases import Case, Counted, boxed, log_normal, twins
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import nismo
from nismo.morph.copies import Copies
from nismo.morph.layered import Layers
from nismo.morph.symmetry import IMPLIED, REFLECT, SHIFT, Exchange, Symmetry, span
from nismo.morph.training import Sample

TURN = 2 * np.pi


def permanent(log_terms):
    """The log of the sum over all orders, of ``(rows, places, groups)``, subset by subset."""
    size = log_terms.shape[1]
    sums = {0: np.zeros(len(log_terms))}
    for subset in range(1, 2**size):
        place, members = subset.bit_count() - 1, [k for k in range(size) if subset >> k & 1]
        terms = [sums[subset ^ 1 << k] + log_terms[:, place, k] for k in members]
        sums[subset] = np.logaddexp.reduce(terms)
    return sums[2**size - 1]


def sources(centres, sd=0.1, order=None):
    """Groups, one at each row of ``centres``, in any order; the columns go by group."""
    centres = np.array(centres, float)
    order = np.arange(centres.size) if order is None else order

    def log_likelihood(x):
        groups = x[:, np.argsort(order)].reshape(len(x), 1, *centres.shape)
        return permanent(log_normal(groups, centres[:, None], sd).sum(-1))

    def sampler(n, rng):
        return rng.normal(centres.ravel(), sd, (n, centres.size))[:, order]

    log_count = special.gammaln(len(centres) + 1)
    return boxed(log_likelihood, sampler, [(-10, 12)] * centres.size, log_count)


def copies(result):
    return round(math.exp(result.info["log_copies"]))


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(("size", "members"), [(2, 1), (2, 3), (3, 2), (6, 2)])
def test_groups_are_found_without_names(size, members, shuffled):
    rng = np.random.default_rng(size)
    order = rng.permutation(size * members) if shuffled else None
    case = sources(rng.uniform(-8, 8, (size, members)), order=order)
    case.check(result := nismo.evidence(case.model, case.draws(), rng=0))
    assert copies(result) == math.factorial(size)
    assert f"any order of {size} groups" in result.summary()
    assert result.n_likelihood_calls < 6_000


@pytest.mark.parametrize(
    "centres", [[0, 0.15], [-5, 0, 0.1, 5], [-5, 0, 0, 0, 0, 5], np.arange(5) * 0.25], ids=str
)
def test_copies_that_overlap_are_counted_once(centres):
    case = sources(np.array(centres)[:, None])
    case.check(nismo.evidence(case.model, case.draws(), logzerr=0.02, rng=0), 0.02)


def test_many_groups_need_no_list_of_their_orders():
    centres = np.linspace(-9, 11, 14)

    def log_likelihood(x):
        return log_normal(np.sort(x), centres, 0.1).sum(1)

    def sampler(n, rng):
        return rng.normal(centres, 0.1, (n, 14))

    case = boxed(log_likelihood, sampler, [(-10, 12)] * 14, special.gammaln(15))
    case.check(result := nismo.evidence(case.model, case.draws(), rng=0))
    assert "Symmetries make 10^11 copies" in result.summary()


def test_the_draws_cover_every_copy_and_q0_is_saved_with_them(tmp_path):
    case = sources([[-4], [0], [4]])
    result = nismo.evidence(case.model, case.draws(), rng=0)
    counts = np.unique(result.samples.argsort(axis=1), axis=0, return_counts=True)[1]
    assert len(counts) == 6
    assert stats.chisquare(counts).pvalue > 1e-3
    result.save(tmp_path / "result")
    q0 = nismo.load(tmp_path / "result").q0
    assert q0.log_prob(result.all_points) == pytest.approx(result.candidates.log_q0)
    case.check(nismo.NISMOSampler(case.model, q0, rng=1).run(logzerr=0.01))


def test_draws_of_every_copy_and_no_draws():
    case = sources([[-4, 1], [0, 3], [4, -2], [7, 7]])
    rng, x = np.random.default_rng(0), case.draws().reshape(-1, 4, 2)
    mixed = np.array([rng.permutation(row) for row in x]).reshape(-1, 8)
    case.check(result := nismo.evidence(case.model, mixed, rng=0))
    assert result.n_likelihood_calls < 6_000
    case.check(nismo.evidence(case.model, rng=0))


def mixture(size, names):
    """Well-separated normals of unit width, and all but the last of their weights."""
    counts, centres = 20 + 10 * np.arange(size), 30.0 * np.arange(size) - 30
    parts = [np.random.default_rng(k).normal(centres[k], 1, counts[k]) for k in range(size)]
    y, means = np.concatenate(parts), np.array([part.mean() for part in parts])

    def log_likelihood(x):
        weights = np.column_stack([x[:, size:], 1 - x[:, size:].sum(1)])[:, :, None]
        return special.logsumexp(log_normal(y, x[:, :size, None]), b=weights, axis=1).sum(1)

    def log_prior(x):
        return np.where(x[:, size:].sum(1) < 1, special.gammaln(size) - size * np.log(200), -np.inf)

    def sampler(n, rng):
        weights = rng.dirichlet(counts + 1, n)[:, :-1]
        return np.hstack([rng.normal(means, counts**-0.5, (n, size)), weights])

    logz = log_normal(y, np.repeat(means, counts)).sum() + np.log(TURN / counts).sum() / 2
    logz += special.gammaln(counts + 1).sum() - special.gammaln(counts.sum() + size)
    logz += special.gammaln([size, size + 1]).sum() - size * np.log(200)
    bounds = [(-100, 100)] * size + [(0, 1)] * (size - 1)
    model = nismo.CallableModel(2 * size - 1, names, log_likelihood, log_prior, bounds=bounds)
    return Case(model, sampler, logz)


@pytest.mark.parametrize(
    ("size", "names"), [(2, None), (3, None), (3, ["mu1", "mu2", "mu3", "w1", "w2"])]
)
def test_the_last_weight_of_a_mixture_is_implied(size, names):
    case = mixture(size, names)
    case.check(result := nismo.evidence(case.model, case.draws(), rng=0))
    assert copies(result) == math.factorial(size)


def test_weights_with_no_bounds():
    case = mixture(3, None)
    prior = case.model.log_prior_fn
    bounds = [(-100, 100)] * 3 + [(None, None)] * 2
    case = case.but(
        bounds=bounds, log_prior_fn=lambda x: np.where((x[:, 3:] > 0).all(1), prior(x), -np.inf)
    )
    case.check(nismo.evidence(case.model, case.draws(), rng=0))


def test_weights_as_logits_from_the_last():
    case = mixture(3, None)

    def shares(x):
        return special.softmax(np.column_stack([x[:, 3:], 0 * x[:, 0]]), axis=1)

    model = nismo.CallableModel(
        5,
        ["mu1", "mu2", "mu3", "z1", "z2"],
        lambda x: case.model.log_likelihood_fn(np.hstack([x[:, :3], shares(x)[:, :2]])),
        lambda x: np.log(2 * shares(x).prod(1) / 200**3 + 1e-300),
        bounds=[(-100, 100)] * 3 + [(None, None)] * 2,
    )
    x = case.draws()
    x[:, 3:] = np.log(x[:, 3:] / (1 - x[:, 3:].sum(1, keepdims=True)))
    case.check(result := nismo.evidence(model, x, rng=0))
    assert copies(result) == 6


def test_names_serve_where_the_likelihood_fails_at_equal_values():
    case = sources([[-4, 1], [0, 3], [4, -2]])

    def fragile(x):
        if (np.diff(np.sort(x[:, ::2])) == 0).any():
            raise np.linalg.LinAlgError("Singular matrix")
        return case.model.log_likelihood_fn(x)

    names = [f"{kind}_{planet}" for planet in "bcd" for kind in ("period", "mass")]
    named = case.but(log_likelihood_fn=fragile, parameter_names=names)
    case.check(result := nismo.evidence(named.model, case.draws(), rng=0))
    assert "3 groups like (period_b, mass_b)" in result.summary()


def test_each_group_may_change_its_sign():
    case = sources([[2, 5], [4, -3], [7, 1]])
    plain = case.model.log_likelihood_fn

    def log_likelihood(x):
        groups = x.reshape(len(x), 3, 2)
        return plain((groups * np.sign(groups[:, :, :1])).reshape(x.shape))

    case = boxed(log_likelihood, case.sampler, [(-10, 10)] * 6, np.log(48))
    case.check(result := nismo.evidence(case.model, case.draws(), rng=0))
    assert copies(result) == 48


def test_some_columns_change_sign_together():
    centre, flips = np.arange(1.0, 10) / 2, np.array([1, -1, -1, 1, -1, 1, 1, -1, -1])
    case = boxed(
        lambda x: np.logaddexp(*(log_normal(x, centre * s, 0.05).sum(1) for s in (1, flips))),
        lambda n, rng: rng.normal(centre, 0.05, (n, 9)),
        [(-10, 10)] * 9,
        np.log(2),
    )
    case.check(result := nismo.evidence(case.model, case.draws(), rng=0))
    assert result.info["symmetries"] == ("a reflection of x1, x2, x4, x7, x8",)


def test_shifts_by_half_a_period():
    """The amplitude's sign goes with a shift of the first phase, and two others shift together."""

    def log_likelihood(x):
        first = np.exp(1j * x[:, 1]) * x[:, 0] - 3 * np.exp(0.02j)
        others = np.cos(x[:, 2] + x[:, 3] - 3) + np.cos(x[:, 2] - x[:, 3] + 1) - 2
        return log_normal(first.real, 0, 0.05) + log_normal(first.imag, 0, 0.05) + 400 * others

    def sampler(n, rng):
        return rng.normal([3, 0.02, 1, 2], [0.05, 0.05 / 3, 0.035, 0.035], (n, 4)) % TURN

    radial = stats.rice(60, scale=0.05).expect(lambda r: 1 / r, lb=2.5, ub=3.5)
    log_integral = np.log(2 * radial) + 2 * np.log(TURN * special.i0e(400))
    bounds = [(-5, 5)] + [(0, TURN)] * 3
    case = boxed(log_likelihood, sampler, bounds, log_integral, periodic=[1, 2, 3])
    case.check(result := nismo.evidence(case.model, case.draws(), rng=0))
    assert copies(result) == 4
    assert "a half-period shift of x2, x3" in result.summary()


@pytest.mark.parametrize(("mean", "count"), [(-1, 2), (-9, 1)])
def test_groups_whose_priors_differ(mean, count):
    case, widths = sources([[-3], [3]], 0.01), np.array([4.0, 5.0])
    priors = {"a1": stats.norm(mean, 4), "a2": stats.norm(0, 5)}
    model = nismo.CallableModel.from_priors(priors, case.model.log_likelihood_fn)
    logz = special.logsumexp(log_normal(np.array([[-3, 3], [3, -3]]), [mean, 0], widths).sum(1))
    Case(model, None, logz).check(result := nismo.evidence(model, case.draws(), rng=0))
    assert copies(result) == count


def test_the_sampler_with_a_fixed_q0_flags_the_copies_that_it_lacks():
    case = twins()
    with pytest.warns(nismo.NISMOWarning, match="held-out draws"):
        result = nismo.NISMOSampler(case.model, case.morph(), rng=0).run()
    assert result.logz == pytest.approx(case.logz - np.log(2), abs=0.05)


def test_draws_that_fall_outside_their_tile_cost_no_call():
    case = sources([[-5], [0], [0], [0], [5]])
    counted = Counted(case.model.log_likelihood_fn)
    result = nismo.evidence(case.but(log_likelihood_fn=counted).model, case.draws(), rng=0)
    assert counted.n == result.n_likelihood_calls
    assert (result.candidates.n_calls == 0).mean() > 0.02


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(2, 3), st.booleans(), st.booleans(), st.booleans())
def test_a_density_of_one_copy_is_the_density_of_its_draws(seed, size, inner, joint, implied):
    """However badly the tile suits it: its draws and uniform ones agree on its overlap with 1."""
    rng, groups = np.random.default_rng(seed), np.arange(2 * size).reshape(size, 2)
    if implied:
        groups[-1, 1] = IMPLIED
    ndim = groups.max() + 1
    flips = span([np.array([SHIFT, 0], np.int8)] * inner, 2)
    together = span([REFLECT * (np.arange(ndim, dtype=np.int8) % 2 == 0)] * joint, ndim)
    bounds = np.tile([0.0, 1.0], (ndim, 1))
    symmetry = Symmetry(bounds, (), (Exchange(groups, flips),), together.astype(np.int8))

    def allowed(x):
        return x[:, 1::2].sum(1) < 1 if implied else np.ones(len(x), bool)

    x = (x := rng.random((4_000, ndim)))[allowed(x)]
    tile = Copies.fit(symmetry, x[:50] ** 2)
    assert tile.home(symmetry.scattered(x, rng)) == pytest.approx(tile.home(x))
    one = Layers(bounds, ()).quick(Sample(tile.home(x), np.ones(len(x))))
    parts = tuple(replace(part, copies=tile) for part in one.components)
    density = replace(one, components=parts, tail=0.5)
    draws = density.sample(8_000, rng)
    drawn = allowed(draws) * np.exp(-np.maximum(density.log_prob(draws), 0))
    stated = np.exp(np.minimum(density.log_prob(x), 0)) / math.factorial(size - 1) ** implied
    error = np.hypot(stats.sem(drawn), stats.sem(stated))
    assert abs(drawn.mean() - stated.mean()) < 4 * error < 0.1 * drawn.mean()


@pytest.mark.slow
@pytest.mark.parametrize("centres", [[-4, 0, 4], [-5, 0, 0.1, 5], [-5, 0, 0, 0, 0, 5]], ids=str)
def test_no_bias(centres):
    case = sources(np.array(centres)[:, None])
    z = [case.sigma(nismo.evidence(case.model, case.draws(seed=s), rng=s)) for s in range(20)]
    assert abs(np.mean(z)) < 0.75
    assert np.mean(np.abs(z) < 2) >= 0.85


def test_a_group_that_sits_on_noise_is_redrawn():
    """Two lines in a spectrum. In the draws the second is on a faint one, and not the strong."""
    lines, strengths = np.array([10.0, 40.0, 77.0]), np.array([9.0, 4.0, 8.0])

    def one(place, height):
        overlap = np.exp(-0.5 * ((place[:, None] - lines) / 0.4) ** 2) @ strengths
        return height * overlap - height**2 / 2

    def log_likelihood(x):
        crowding = x[:, 1] * x[:, 3] * np.exp(-0.5 * ((x[:, 0] - x[:, 2]) / 0.4) ** 2)
        return one(x[:, 0], x[:, 1]) + one(x[:, 2], x[:, 3]) - crowding

    def peak(k):
        grid = np.mgrid[-0.5:0.5:0.004, 0:20:0.05].reshape(2, -1).T + np.array([lines[k], 0])
        return grid, one(*grid.T) + np.log(0.004 * 0.05)

    def sampler(n, rng):
        parts = [rng.choice(grid, n, p=special.softmax(mass)) for grid, mass in map(peak, (0, 1))]
        return np.hstack(parts) + rng.random((n, 4)) * [0.004, 0.05, 0.004, 0.05]

    log_integral = np.log(2) + sum(special.logsumexp(peak(k)[1]) for k in (0, 2))
    case = boxed(log_likelihood, sampler, [(0, 100), (0, 20)] * 2, log_integral)
    case.check(nismo.evidence(case.model, case.draws(), rng=0))
