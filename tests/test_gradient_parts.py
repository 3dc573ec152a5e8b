"""The pieces of the gradient's routes, each against an exact answer."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats

import nismo
from nismo.gradients.annealing import Annealing
from nismo.gradients.banded import Banded
from nismo.gradients.bent import Bent
from nismo.gradients.ellipsoid import Ellipsoid
from nismo.gradients.graph import Prober
from nismo.gradients.shapes import Shapes
from nismo.gradients.structure import Structure
from nismo.gradients.unbounded import Unbounded
from nismo.morph.training import Sample

seeded = settings(derandomize=True, deadline=None, max_examples=20)


def probed(links):
    """The graph of a quadratic with these links, and the calls that it took."""
    calls, size = [], links.shape[0]

    def gradient(x):
        calls.append(len(x))
        return (links @ x.T).T - x

    return Prober(gradient, np.ones(size), np.ones(size)).graph(), sum(calls)


def linked(size, rows, columns):
    links = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (size, size))
    return links + links.T


@seeded
@given(st.integers(5, 3_000), st.integers(0, 2**32 - 1))
def test_a_sparse_graph_is_found_exactly(size, seed):
    rows, columns = np.random.default_rng(seed).integers(size, size=(2, size))
    links = linked(size, rows[rows != columns], columns[rows != columns])
    graph = probed(links)[0]
    rest = np.delete(np.arange(size), graph.central)
    assert len(graph.central) <= 1
    assert (graph.links[rest][:, rest] != (links[rest][:, rest] > 0)).nnz == 0


def test_nested_groups_take_far_fewer_calls_than_axes():
    pupils = np.arange(43, 20_043)
    rows = np.concatenate([np.repeat([0, 1, 2], len(pupils)), 3 + pupils % 40, pupils[::2]])
    graph, calls = probed(linked(20_043, rows, np.append(np.tile(pupils, 4), pupils[1::2])))
    structure = Structure.options(graph, tuple(f"x{k}" for k in range(20_043)))[-1]
    assert calls < 1_500
    assert structure.hubs.tolist() == list(range(43))
    assert (structure.bandwidth, structure.n_colours) == (1, 2)


def test_a_dense_model_has_no_graph():
    assert probed(np.ones((400, 400)))[0] is None


@seeded
@given(st.sampled_from([3, 4, 5, 7, 9, 19]), st.integers(0, 2**32 - 1))
def test_any_shape_is_normalised_and_drawn_from_exactly(n_nodes, seed):
    shapes, rng = Shapes.of(n_nodes), np.random.default_rng(seed)
    slopes = rng.normal(-shapes.nodes, 1.5)[:, None]
    grid = np.linspace(-60, 60, 24_001)
    density = np.exp(shapes.log_prob(np.tile(slopes, len(grid)), grid))
    below = (np.cumsum(density) - density / 2) * (grid[1] - grid[0])
    u = rng.random(50)
    values, log_q = shapes.draw(np.tile(slopes, len(u)), u)
    assert below[-1] == pytest.approx(1, abs=1e-3)
    np.testing.assert_allclose(log_q, shapes.log_prob(np.tile(slopes, len(u)), values), atol=1e-7)
    # Within a cell the uniform may run either way.
    cell = np.diff(np.interp(shapes._edges, grid, below)).max()
    assert np.abs(np.interp(values, grid, below) - u).max() < cell + 1e-3
    many = shapes.draw(np.tile(slopes, 4_000), rng.random(4_000))[0]
    assert stats.kstest(many, lambda x: np.interp(x, grid, below)).pvalue > 1e-4


def test_a_skewed_shape_is_close():
    shapes = Shapes.of(9)
    slopes = np.tile(2 * (1 - np.exp(shapes.nodes / 2))[:, None], 5_000)
    values, log_q = shapes.draw(slopes, np.random.default_rng(0).random(5_000))
    misses = stats.loggamma.logpdf(values / 2 + np.log(4), 4) - np.log(2) - log_q
    assert np.abs(misses.mean()) < 1e-3
    assert misses.var() < 1e-4


def test_banded_gaussians_and_the_repair_of_one_block():
    blocks, slope = np.array([0, 0, 1, 1]), np.ones((2, 4))
    band = np.array([[[2, 1], [3, 0], [4, -1], [1, 0]], [[1, 5], [1, 0], [4, -1], [1, 0]]], float)
    precision = np.diag(band[0, :, 0]) + sum(np.diag(band[0, :3, 1], k) for k in (-1, 1))
    law = Banded.of(np.zeros((2, 4)), slope, band, blocks, np.ones(4))
    np.testing.assert_allclose(law.mean[0], np.linalg.solve(precision, slope[0]))
    np.testing.assert_allclose(law.mean[1, 2:], law.mean[0, 2:])
    assert law.log_volume[0] == pytest.approx(-np.linalg.slogdet(precision)[1] / 2)
    np.testing.assert_allclose(law.inward(law.outward(slope)), slope)


def test_an_ellipsoid_is_exact_for_a_gaussian_from_few_draws():
    rng = np.random.default_rng(0)
    root = rng.normal(size=(20, 20)) + 3 * np.eye(20)
    unit = rng.normal(size=(40, 20))
    fitted = Ellipsoid.fit(5 + unit @ root, -unit @ np.linalg.inv(root).T)
    np.testing.assert_allclose((fitted.inward(5 + root) ** 2).sum(axis=1), 1, atol=0.05)


@pytest.mark.parametrize("plan", [Annealing(7, 1), Annealing(12, 3), Annealing(40, 2)])
def test_annealing_is_unbiased_both_ways_even_with_a_wrong_gradient(plan):
    rng, law = np.random.default_rng(0), stats.loggamma(2, loc=-0.4, scale=1.1)

    def weights(start, backward):
        def gradient(x):
            return 1.6 - np.exp(np.minimum((x + 0.4) / 1.1, 50))

        end, work = plan.run(start, gradient, lambda: rng.normal(size=start.shape), backward)
        x = start if backward else end
        return (law.logpdf(x) - stats.norm.logpdf(x)).sum(axis=1) + (work if backward else -work)

    forward = weights(rng.normal(size=(40_000, 2)), False)
    backward = weights(law.rvs((40_000, 2), rng), True)
    # Whatever the path, the two laws of its weight differ by that weight (Crooks 1999).
    for low, high in (-np.inf, -0.1), (-0.1, 0.1), (0.1, 1.0):
        terms = np.exp(forward) * ((forward > low) & (forward < high))
        share = np.mean((backward > low) & (backward < high))
        assert terms.mean() == pytest.approx(share, abs=0.015)


def test_coordinates_keep_the_density_and_its_gradient():
    rng = np.random.default_rng(0)
    bounds = np.array([(0, np.inf), (-np.inf, 3), (-1, 2), (0, 6), *[(-np.inf, np.inf)] * 4])
    tau = rng.lognormal(0, 0.7, (2_000, 1))
    bounded = np.column_stack(
        [3 - rng.gamma(3, size=2_000), rng.uniform([-1, 0], [2, 6], (2_000, 2))]
    )
    x = np.hstack(
        [tau, bounded, rng.normal(size=(2_000, 4)) * tau / np.hypot(1, tau) + bounded[:, :1] ** 2]
    )
    model = nismo.CallableModel.from_log_density(
        lambda x: np.cos(x).sum(axis=1), 8, bounds=bounds, gradient_fn=lambda x: -np.sin(x)
    )
    plain = Unbounded.of(bounds, (3,), x)
    bent = Bent.fit(plain, Sample(plain.free(x), np.ones(len(x))), lambda: False)
    for coordinates in plain, bent:
        point = coordinates.straightened(plain.free(x[:1]))
        here = coordinates.evaluate(model, point)
        up, down = (coordinates.evaluate(model, point + s * np.eye(8)) for s in (1e-5, -1e-5))
        np.testing.assert_allclose(here.points, x[:1])
        jacobian = np.linalg.slogdet((up.points - down.points) / 2e-5)[1]
        assert -here.log_q0[0] == pytest.approx(jacobian, abs=1e-5)
        slopes = (up.log_psi - down.log_psi) / 2e-5
        np.testing.assert_allclose(coordinates.gradient(model, point)[0], slopes, atol=1e-3)
