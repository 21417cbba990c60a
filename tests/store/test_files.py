import json
from pathlib import Path

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from runner import Fault
from runner.core.plan import CheckpointFile
from runner.store import checkpoints, yaml_files
from runner.store.files import file_name, new_folder, read_json, write_atomically
from runner.store.folder import RunFolder
from runner.store.format import FORMAT

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 40))


def read(file):
    return yaml_files.parse(yaml_files.read_text(file), file)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        pytest.param("a: 1\nb:\n\tc: 2\n", r"(?s)a tab.*bad.yaml:3", id="tab"),
        pytest.param(
            "a:\n  b: 1\n  b: 2\n", r"(?s)duplicate of line 2.*bad.yaml:3", id="duplicate"
        ),
        pytest.param("a: 1\nb: [1, 2\nc: 3\n", "from line 2", id="bracket"),
        pytest.param('a: "C:\\Users"\n', "single quotes", id="backslash"),
        pytest.param("a:1\n", "a space after each colon", id="colon"),
        pytest.param("a: !!python/name:os.getcwd\n", "bad.yaml:1", id="tag"),
        pytest.param("a: &x [*x]\n", "its own definition", id="cycle"),
        pytest.param("a: " + "[" * 40 + "]" * 40, "32 levels", id="deep"),
        pytest.param(BOMB, "20,000 values", id="aliases"),
        pytest.param("#" * 1_000_001, "1,000,000 bytes", id="large"),
    ],
)
def test_bad_yaml_is_refused_with_its_cause(tmp_path, text, words):
    (tmp_path / "bad.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(Fault, match=words):
        read(tmp_path / "bad.yaml")


def test_numbers_and_text_that_looks_like_them_survive_a_round_trip():
    data = yaml_files.parse("a: 1e-3\nb: 1.0E6\nc: '1e6'\nd: 2024-01-02\n", Path())
    assert data == {"a": 0.001, "b": 1_000_000, "c": "1e6", "d": "2024-01-02"}
    assert yaml_files.parse(yaml_files.dump(data), Path()) == data


def test_a_write_that_is_cut_short_leaves_the_old_file(tmp_path):
    def write(stream):
        stream.write(b"ne")
        raise KeyboardInterrupt

    (tmp_path / "file").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        write_atomically(tmp_path / "file", write)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("name", ["a", "café", "Größe der Fabrik, 5 €", "é"])
def test_text_is_read_in_the_encodings_that_editors_save(tmp_path, encoding, name):
    (tmp_path / "a.yaml").write_bytes(f"name: {name}\r\nseed: 1\r\n".encode(encoding))
    assert read(tmp_path / "a.yaml") == {"name": name, "seed": 1}


@given(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1))
@example("0ªAđ")
@example("?")
@example("encoding=cp1252 Zürich")
@settings(max_examples=300)
def test_what_we_store_is_read_back_as_it_was(tmp_path, text):
    """However odd the text, it must not be taken for another encoding."""
    (tmp_path / "a.yaml").write_text(yaml_files.dump({"name": text}), encoding="utf-8")
    assert read(tmp_path / "a.yaml") == {"name": text}


def test_a_checkpoint_with_other_objects_is_refused(tmp_path):
    torch.save({"format": 1, "object": Path("a")}, tmp_path / "a.pt")
    with pytest.raises(Fault, match="not a checkpoint of ours"):
        checkpoints.load(CheckpointFile(tmp_path / "a.pt"))


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "plan.json").write_text(json.dumps({"format": FORMAT + 1}), encoding="utf-8")
    with pytest.raises(Fault, match="upgrade"):
        read_json(tmp_path / "plan.json")


def test_a_damaged_plan_is_named_and_a_folder_of_runs_points_to_one(tmp_path):
    (tmp_path / "first").mkdir()
    (tmp_path / "first" / "plan.json").write_text(json.dumps({"format": 1}), encoding="utf-8")
    with pytest.raises(Fault, match=r"such as .*first"):
        RunFolder.existing(tmp_path)
    with pytest.raises(Fault, match=r"plan\.json .* is damaged"):
        RunFolder.existing(tmp_path / "first").plan()


def test_runs_that_start_in_one_second_get_folders_of_their_own(tmp_path):
    assert [new_folder(tmp_path / "t").name for _ in range(3)] == ["t", "t_2", "t_3"]


@pytest.mark.parametrize(
    ("text", "name"), [("../a b", "a_b"), ("lr=1,x", "lr_1_x"), ("NUL", "_NUL"), ("..", "_")]
)
def test_users_text_becomes_one_safe_part_of_a_path(text, name):
    assert file_name(text) == name
