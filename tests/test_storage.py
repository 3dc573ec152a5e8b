"""Saved results and Morphs, and the blobs in them."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from cases import SCHEMES, SHAPES, gaussian

import nismo
from nismo import NISMOSampler
from nismo.core.storage import FORMAT, digest

CASE = gaussian().but(parameter_names=("$\\alpha$", "<b>", 'é"'))
GOOD = CASE.model.log_likelihood_fn


def run(scheme="fixed_morph", case=CASE):
    return NISMOSampler(case.model, CASE.morph(), rng=0, proposal_scheme=scheme).run(dlogz=0.3)


@pytest.mark.parametrize("kind", [*SCHEMES, "evidence", "merge"])
def test_every_field_survives(kind, tmp_path):
    runs = (nismo.evidence(CASE.model, CASE.draws(), rng=seed) for seed in range(2))
    result = (
        run(kind) if kind in SCHEMES else next(runs) if kind == "evidence" else nismo.merge(runs)
    )
    result.save(tmp_path / "result.npz")
    for copy in (nismo.load(tmp_path / "result.npz"), pickle.loads(pickle.dumps(result))):
        assert digest(copy) == digest(result)
        assert copy.summary() == result.summary()
        assert not copy.all_points.flags.writeable
    assert [path.name for path in tmp_path.iterdir()] == ["result.npz"]


@pytest.mark.parametrize("shape", ["angle", "student", "modes", "funnel"])
def test_a_morph_survives(shape, tmp_path):
    q0 = SHAPES[shape]().morph(periodic=SHAPES[shape]().model.periodic)
    q0.save(tmp_path / "q0")
    copy, x = nismo.load(tmp_path / "q0"), q0.sample(50, 0)
    assert (copy.sample(50, 0) == x).all()
    assert (copy.log_prob(x) == q0.log_prob(x)).all()


def test_format_1_opens_whole():
    result = nismo.load(Path(__file__).with_name("format_1.npz"))
    record = result.candidates
    assert result.parameter_names == ("x0", "x1")
    assert abs(SHAPES["angle"]().sigma(result)) < 3
    assert result.q0.log_prob(record.points) == pytest.approx(record.log_q0)
    assert result.blobs["sine"] == pytest.approx(np.sin(record.points[:, 0]))
    assert result.history.logz[-1] == pytest.approx(result.nested.logz)
    assert result.checks["weight_tail"].passed


def test_format_2_opens_whole():
    result = nismo.load(Path(__file__).with_name("format_2.npz"))
    assert result.q0.log_prob(result.all_points) == pytest.approx(result.candidates.log_q0)
    assert result.summary().splitlines()[::2] == [
        "log Z = -6.6852 +/- 0.0064",
        "Reliable: all 4 checks passed.",
    ]


def header(**content):
    return np.frombuffer(json.dumps(content).encode(), np.uint8)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "truncated"),
        (lambda path: path.write_bytes(pickle.dumps([1])), "not a NISMO file"),
        (lambda path: np.savez(path, x=1), "not a file that NISMO saved"),
        (lambda path: np.savez(path, nismo=np.array([print])), "not a file that NISMO saved"),
        (lambda path: np.savez(path, nismo=header(format=FORMAT + 1)), "newer"),
        (
            lambda path: np.savez(path, nismo=header(format=1, root=3)),
            "not a file that NISMO saved",
        ),
        (lambda path: path.unlink(), "Could not open"),
    ],
)
def test_a_bad_file(spoil, message, tmp_path):
    run().save(path := tmp_path / "result.npz")
    spoil(path)
    with pytest.raises(nismo.StorageError, match=message):
        nismo.load(path)


@pytest.mark.parametrize("scheme", ["fixed_morph", "en-rwalk"])
@pytest.mark.parametrize("vectorized", [True, False])
@pytest.mark.parametrize(
    ("extra", "first"),
    [
        (lambda x: (x[..., 0],), lambda blobs: blobs),
        (lambda x: (x[..., 0], x[..., 1]), lambda blobs: blobs[:, 0]),
        (lambda x: ({"first": x[..., 0], "all": x},), lambda blobs: blobs["first"]),
    ],
)
def test_blobs_stay_with_their_points(scheme, vectorized, extra, first, tmp_path):
    case = CASE.but(log_likelihood_fn=lambda x: (GOOD(x), *extra(x)), vectorized=vectorized)
    run(scheme, case).save(tmp_path / "result")
    result = nismo.load(tmp_path / "result")
    rows = result.resample_indices(rng=1)
    assert (first(result.blobs[rows]) == result.resample_equal(rng=1)[:, 0]).all()
    assert (first(result.nested.live.blobs) == result.nested.live_points[:, 0]).all()
