"""Copying a file of logged decisions."""

import gymnasium
import numpy as np
import pytest
import support
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st

import runner
from runner.store.number_tables import read_numbers

COLUMNS = ["policy.columns.observation=[Shift,Level]", "policy.columns.action=[Flow,Pump]"]


class Tank(gymnasium.Env):
    """The operators run pump 2 above a level of 50, and set the flow by the level and the shift."""

    observation_space = Dict([("shift", Discrete(2, start=1)), ("level", Box(0, 100, (1,)))])
    action_space = Dict([("flow", Box(0, 10, (1,))), ("pump", Discrete(2, start=1))])

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.shift, self.level = int(self.np_random.integers(1, 3)), self.np_random.uniform(0, 100)
        return {"shift": self.shift, "level": np.float32([self.level])}, {}

    def step(self, action):
        flow, pump = operators(self.shift, self.level)
        info = {"right": action["pump"] == pump, "miss": abs(float(action["flow"][0]) - flow)}
        return self.reset()[0], 0.0, True, False, info


def operators(shift, level):
    return level / 20 + 2 * shift, 1 + (level > 50)


def log(folder, rule=operators, change=lambda text: text):
    rng = np.random.default_rng(0)
    states = zip(rng.integers(1, 3, 400), rng.uniform(0, 100, 400), strict=True)
    rows = [
        "Mon;{:.2f};{};{:.2f};{}".format(x, s, *rule(s, x)).replace(".", ",") for s, x in states
    ]
    text = "\r\n".join(["Tank 4, März;;;;", "", "Day;Level;Shift;Flow;Pump", *rows, ";;;;"])
    (folder / "my log.csv").write_bytes(change(text).encode("utf-8-sig"))
    return [f"policy.imitate={folder / 'my log.csv'}", *COLUMNS]


def test_a_log_is_copied_with_no_step_of_the_env(tmp_path):
    own = ["train.total_steps=0", "eval.greedy=true", "eval.episodes=200", "model.hidden=[16]"]
    metrics = support.train(tmp_path / "run", Tank, *log(tmp_path), *own).metrics
    assert metrics["eval/env/right"] > 0.95 and metrics["eval/env/miss"] < 0.3
    assert metrics["imitation_accuracy/agent"] > 0.95 and metrics["imitation_r2/agent"] > 0.95


@pytest.mark.slow
def test_its_figures_are_of_rows_that_it_has_not_seen_and_ppo_goes_on_without_the_file(tmp_path):
    rng = np.random.default_rng(1)
    own = log(tmp_path, lambda *_: (rng.uniform(0, 10), rng.integers(1, 3)))
    run = support.train(tmp_path / "run", Tank, *own, "policy.imitate_steps=64")
    assert (
        run.metrics["imitation_accuracy/agent"] < 0.65 and run.metrics["imitation_r2/agent"] < 0.1
    )
    (tmp_path / "my log.csv").unlink()
    assert runner.resume(run, ["train.total_steps=192"]).metrics["lr/agent"] > 0


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("Tue;n/a;1;2;1", "row 4, column Level: 'n/a' is no number"),
        ("Tue;5²;1;2;1", "row 4, column Level: '5²' is no number"),
        ("Total;5;1;2;1", "row 4 is a total"),
        ("Tue;5;1;;1", "row 4, column Flow: it is empty"),
        ("Tue;5;1;2;3", r"row 4, column Pump: 3 is not in Discrete\(2, start=1\)"),
        ("Tue;5;1,5;2;1", "row 4, column Shift: 1.5 is not in"),
        ("Tue;5;1;11;1", "row 4, column Flow: 11 is not in Box"),
        ("Tue;5.25;1;2;1", "row 4, column Level: '5.25' is no number like the others"),
        ("Tue;5;25;1;2;1", "row 4 has more cells"),
    ],
)
def test_a_bad_cell_gets_its_row_and_column(tmp_path, row, words):
    own = log(tmp_path, change=lambda text: text.replace("Pump", f"Pump\r\n{row}"))
    with pytest.raises(runner.Fault, match=words):
        support.plan(Tank, *own)


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("policy.columns.action=[Flow,Pumps]", "(?s)no column Pumps.*Pump"),
        ("policy.columns.observation=Level", "a column for each number of the observation"),
        ("policy.columns.observation=[Shift,Flow]", "as an observation and as an action"),
        ("policy.imitate=other.csv", "there is no file"),
        ("policy.imitate=null", "has no effect without a log"),
        ("model=gru", "a memory's past"),
    ],
)
def test_what_does_not_fit_the_log_is_refused(tmp_path, override, words):
    with pytest.raises(runner.Fault, match=words):
        support.plan(Tank, *log(tmp_path), override)


@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=5),
    st.sampled_from([",.", ".,", " ,", "'."]),
    st.sampled_from(",;\t"),
    st.booleans(),
)
def test_numbers_are_read_in_each_notation(tmp_path_factory, cents, marks, delimiter, grouped):
    cells = [f"{n / 100:{',' * grouped}.2f}".translate(str.maketrans(",.", marks)) for n in cents]
    file = tmp_path_factory.getbasetemp() / "notation.csv"
    file.write_text("\n".join(f'x{delimiter}"{cell}"' for cell in ["COST", *cells]), "utf-8")
    assert read_numbers(file, ["Cost"]).values[:, 0].tolist() == [n / 100 for n in cents]


@pytest.mark.parametrize("text", ["a;b\n1.234;7\n", 'a,b\n"1,234",7\n', "a\tb\n1,234\t7\n"])
def test_a_number_with_two_readings_is_refused(tmp_path, text):
    (tmp_path / "log.csv").write_text(text, "utf-8")
    with pytest.raises(runner.Fault, match=r"may mean 1\.234 or 1234"):
        read_numbers(tmp_path / "log.csv", ["a", "b"])
