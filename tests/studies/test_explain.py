import csv
import shutil

import numpy as np
import pytest
import support
from pytest import approx
from run_envs import Cue
from study_envs import Mirror, Quitting
from support import train
from team_envs import MixedBatched, MixedParallel, MixedTurns

import runner
from runner.core.moves import Moves
from runner.studies.explain.behaviour import Names
from runner.studies.explain.strategy import Strategy, explained_share

FEW = ["eval.episodes=60"]


def scripted(folder, env, script, *more):
    return train(folder, env, f"policy.script={script}", "train.total_steps=0", *more)


def rows(page, name):
    with (page.parent / f"{name}.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_the_explained_share_by_hand():
    bins, outcomes = np.array([0, 0, 1, 1]), np.array([[0.0], [2], [4], [6]])
    # Of 20, 16 lie between the bins; adjusted, that is 1 - 0.2 * 3 / 2.
    assert explained_share(bins, outcomes) == approx(0.7)
    assert explained_share(bins, np.full((4, 1), 0.1)) == 0


def test_a_known_strategy_is_drawn_against_its_feature(tmp_path):
    run = scripted(tmp_path, Mirror, "study_envs.shade", "mapping=shared")
    page = runner.explain(run, FEW, labels={"cue": "<b>the cue"})
    points = rows(page, "shared-action-by-cue")
    assert len(points) == 12 and sum(int(point["samples"]) for point in points) == 60 * 6 * 2
    assert [float(p["value"]) for p in points] == approx([float(p["cue"]) / 2 for p in points])
    assert sum(float(p["value"]) for p in rows(page, "shared-action-frequencies")) == approx(1)
    html = page.read_text(encoding="utf-8")
    assert (
        "explains: &lt;b&gt;the cue 99%" in html and "slope is 0.5." in html and "noise[1]" in html
    )
    assert "<b>" not in html and "://" not in html
    assert {f.stem for f in page.parent.glob("*.pdf")} == {
        f.stem for f in page.parent.glob("*.csv")
    }
    with pytest.raises(runner.Fault, match="did you mean cue"):
        runner.explain(run, FEW, labels={"cues": "x"})


def test_a_discrete_action_is_drawn_as_shares(tmp_path):
    page = runner.explain(scripted(tmp_path, Cue, "run_envs.copy_the_cue", "mapping=shared"), FEW)
    points = rows(page, "shared-action-by-observation")
    shares = {(p["quantity"], float(p["observation"])): float(p["value"]) for p in points}
    assert shares == {
        ("action=0", 0): 1,
        ("action=0", 1): 0,
        ("action=1", 0): 0,
        ("action=1", 1): 1,
    }


def test_a_choice_among_many_is_also_drawn_as_a_mean():
    names, stock = Names(["stock"], [False], ["order"], 1, False), np.arange(30.0)[:, None] % 5
    moves = Moves("a", "a", 0, None, None, stock, 6 - stock, None, None, None, None)
    charts = {chart.name: chart for chart in Strategy("a", names, 0, {"0": moves}).charts()}
    assert charts["a mean order by stock"].series[0].y.tolist() == [6, 5, 4, 3, 2]
    assert len(charts["a order by stock"].series) == 5


def test_the_response_to_a_forced_move_by_hand(tmp_path):
    """Each copies the other's last action, so a forced one bounces between them."""
    run = scripted(tmp_path, Mirror, "study_envs.copy_the_other", "mapping=shared")
    page = runner.explain(run, ["eval.episodes=5", "eval.force={agent:right,step:2,action:0.3}"])
    for agent, expected in (
        ("right", [0, 0, -0.5, 0, -0.5, 0]),
        ("left", [0, 0, 0, -0.5, 0, -0.5]),
    ):
        points = rows(page, f"{agent}-response-difference")
        for quantity in ("action", "reward"):
            changes = [float(p["value"]) for p in points if p["quantity"] == quantity]
            assert changes == approx(expected, abs=1e-6)
    free = [float(p["value"]) for p in rows(page, "left-response") if p["play"] == "free"]
    assert free == approx([0.8] * 12)


def test_a_forced_move_that_ends_the_episode_loses_its_later_rewards(tmp_path):
    run = scripted(tmp_path, Quitting, "study_envs.stay", "mapping=shared")
    page = runner.explain(run, ["eval.episodes=3", "eval.force={agent:worker_1,step:1,action:1}"])
    points = rows(page, "worker-1-response-difference")
    assert [float(p["value"]) for p in points if p["quantity"] == "reward"] == [0, 0, -2, -2]


@pytest.mark.parametrize("env", [MixedTurns, MixedParallel, MixedBatched, None])
def test_moves_add_up_to_the_returns_of_the_same_episodes(env):
    evaluator = support.trainer(env, *([] if env else ["env=dispatch"])).evaluator()
    played = evaluator.moves(4)
    earned = sum(moves.reward.sum() for moves in played.moves)
    assert earned == approx(played.totals.sums["episode/total_return"][0], abs=1e-4)
    assert played.moves


@pytest.mark.slow
@pytest.mark.usefixtures("jobs_in_this_process")
def test_a_sweeps_seeds_are_overlaid_on_a_page_that_fetches_nothing(tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    own = [*support.QUICK, "seed=0,1", "mapping=shared", f"hydra.sweep.dir={tmp_path}"]
    page = runner.explain(runner.sweep(MixedParallel, own), FEW)
    name = next(page.parent.glob("*-by-*.csv")).stem
    assert {point["seed"] for point in rows(page, name)} == {"0", "1"}
    requests = []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        tab = browser.new_page()
        tab.on("request", lambda request: requests.append(request.url))
        tab.goto(page.as_uri())
        decoded = tab.eval_on_selector_all("img", "all => all.map(i => i.naturalWidth > 0)")
        browser.close()
    assert decoded == [True] * len(list(page.parent.glob("*.pdf")))
    assert [url for url in requests if not url.startswith("data:")] == [page.as_uri()]
