"""Observations as they really come: outliers, placeholders, large offsets and small codes."""

import learning_envs as envs
import numpy as np
import pytest
import support
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import runner
from runner.core.moments import Moments
from runner.core.outliers import add_without_outliers

LEARN = ["train.total_steps=1536", "policy.epochs=auto", "eval.greedy=true", "eval.episodes=50"]
SAMPLERS = {
    "normal": lambda rng, n: rng.normal(3, 2, n),
    "uniform": lambda rng, n: rng.uniform(-1e-4, 1e-4, n),
    "exponential": lambda rng, n: rng.exponential(50, n),
    "counts": lambda rng, n: rng.integers(5, size=n).astype(float),
    "flag": lambda rng, n: rng.integers(2, size=n).astype(float),
}


def after(batches):
    known = Moments.empty(1)
    for batch in batches:
        known = add_without_outliers(known, batch[:, None])
    return known


@given(st.sampled_from(list(SAMPLERS)), st.integers(0, 99))
def test_clean_features_get_their_plain_statistics(kind, seed):
    values = SAMPLERS[kind](np.random.default_rng(seed), (8, 200))
    known = after(values)
    assert_allclose([known.mean[0], known.deviation()[0]], [values.mean(), values.std()], rtol=1e-6)


@given(
    st.sampled_from(list(SAMPLERS)),
    st.sampled_from([1e6, -99999.0, 3e38]),
    st.sampled_from([0.001, 0.05, 0.7]),
    st.integers(0, 99),
)
def test_a_far_value_leaves_them_alone_however_common_it_is(kind, far, share, seed):
    rng = np.random.default_rng(seed)
    clean = SAMPLERS[kind](rng, (8, 200))
    known = after(np.where(rng.random(clean.shape) < share, far, clean))
    assert abs(known.mean[0] - clean.mean()) < 0.3 * clean.std()
    assert known.deviation()[0] == pytest.approx(clean.std(), rel=0.3)


@pytest.mark.parametrize("batches", [1, 9])
def test_a_placeholder_that_was_all_there_was_at_first_is_forgotten(batches):
    later = np.where(np.arange(200) % 2, 9999, np.linspace(-1, 1, 200))
    known = after([*np.full((batches, 200), 9999.0), later])
    assert known.deviation()[0] == pytest.approx(3**-0.5, rel=0.02)


@pytest.mark.parametrize(("clean_batches", "far"), [(0, [9999, 99999]), (5, [1e6, 2e6, 3e6, 4e6])])
def test_several_far_values_among_a_few_codes_are_left_out(clean_batches, far):
    codes = np.arange(2000.0) % 4
    known = after([*[codes] * clean_batches, np.append(codes, far)])
    assert known.deviation()[0] == pytest.approx(codes.std())


def test_a_feature_that_moves_for_good_is_followed():
    rng = np.random.default_rng(0)
    values = np.vstack([rng.normal(0, 1, (8, 200)), rng.normal(1000, 1, (8, 200))])
    assert after(values).mean[0] == pytest.approx(500, rel=0.01)


def test_rounding_is_no_variation_but_digits_past_float32_are():
    steps = np.arange(100) % 2
    rounded = np.where(steps, np.float32(1000), np.nextafter(np.float32(1000), np.float32(0)))
    assert Moments.of(rounded[:, None].astype(float)).scale() == [1]
    assert Moments.of(1.7e9 + 0.02 * steps[:, None] + 0.5).scale() == pytest.approx(100, rel=1e-3)


@pytest.mark.parametrize("backend", ["compiled", "torch"])
@pytest.mark.slow
def test_a_small_signal_on_a_timestamp_is_learned_loaded_and_exported(tmp_path, backend):
    own = ["+env.offset=1.7e9", "+env.size=0.01", f"resources.backend={backend}"]
    run = support.train(tmp_path, envs.Coin, *LEARN, *own, "eval.greedy=true")
    assert run.metrics["eval/episode/return"] > 3.7
    readings = 1.7e9 + np.array([[-0.005], [0.005]])
    loaded = runner.load(run.dir)
    assert [loaded.act({"agent": x}, greedy=True)["agent"] for x in readings] == [0, 1]
    if backend == "compiled":
        program = torch.export.load(runner.export(run.dir)["agent"] / "policy.pt2").module()
        assert program(torch.tensor(readings), torch.ones(2, 2, dtype=bool))[0].tolist() == [0, 1]


def test_a_placeholder_does_not_hide_the_signal(tmp_path):
    run = support.train(tmp_path, envs.Coin, *LEARN, "+env.odds=0.1")
    assert run.metrics["eval/episode/return"] > 3.5  # 3.8 at best


def test_small_codes_are_normalised_and_a_stored_run_keeps_its_choice(tmp_path):
    assert support.plan(envs.Codes, "+env.bright=200").env.as_bytes
    run = support.train(tmp_path / "codes", envs.Codes, *LEARN)
    assert run.metrics["eval/episode/return"] == 1
    assert not support.plan(envs.Codes, "+env.bright=200", f"policy.load={run.dir}").env.as_bytes
    image = support.train(tmp_path / "image", envs.Codes, "+env.bright=200")
    assert support.plan(envs.Codes, f"policy.load={image.dir}").env.as_bytes
    assert runner.evaluate(image.dir, ["env.bright=1"]).metrics["eval/episode/length"] == 1
