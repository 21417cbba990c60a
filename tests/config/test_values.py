"""A value in a file or an override stays what it was, or is refused."""

import math
from pathlib import Path

import pytest

from runner import Fault
from runner.config.compose import Composer
from runner.config.objects import Objects
from runner.config.scenario_files import read_scenarios
from runner.core.schema import typed
from runner.store import config_file, yaml_files

FILE = Path("a.yaml")
FIXTURES = Path(__file__).parent.parent / "fixtures"


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *(
            (text, text)
            for text in ("17:30", "1:02:03.5", "01234", "-007", "089", "oFF", "2030_01_31")
        ),
        *[("1_000_000", 10**6), ("0", 0), ("0.5", 0.5), ("1e3", 1000.0), ("'NO'", "NO")],
    ],
)
def test_a_value_is_the_same_in_a_file_in_an_override_and_once_stored(written, meant):
    config = Composer().command([f"+env.x={written}"], Objects()).config()
    stored = config_file.parse(config_file.dump(config), FILE)
    values = [yaml_files.parse(f"x: {written}", FILE)["x"], config["env"]["x"], stored["env"]["x"]]
    assert list(map(repr, values)) == [repr(meant)] * 3


@pytest.mark.parametrize("text", ["land: NO", "mode: off", "lands: [SE, NO]", "- Yes"])
def test_a_word_with_two_readings_is_refused(text):
    with pytest.raises(Fault, match="put it in quotes"):
        yaml_files.parse_value(text, FILE)


def test_such_a_word_has_one_reading_as_a_key_or_for_a_flag_of_ours():
    read = yaml_files.parse("NO: 1\non: {greedy: yes, anneal: off}", FILE)
    assert read == {"NO": 1, "on": {"greedy": True, "anneal": False}}


def test_an_empty_seed_is_refused(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "a.yaml").write_text("seed: null\n")
    with pytest.raises(Fault, match="seed must be a whole number"):
        typed(Composer([str(tmp_path)]).command(["experiment=a"], Objects()).config())


def test_a_code_page_is_read_and_named(tmp_path, capsys):
    (file := tmp_path / "a.yaml").write_bytes("train: грузовой поезд\n".encode("cp1251"))
    assert yaml_files.read_text(file) == "train: грузовой поезд\n"
    assert "1251" in capsys.readouterr().out


@pytest.mark.parametrize("run", ["format_1/memory", "format_2/soap", None])
def test_no_part_of_a_config_passes_for_the_whole(run):
    text = (FIXTURES / (run or "format_1/central_critic") / "config.yaml").read_text("utf-8")
    text = text if run else config_file.dump(config_file.parse(text, FILE))
    assert config_file.parse(text, FILE) == yaml_files.parse(text, FILE)
    ends = [position for position, character in enumerate(text[:-1]) if character == "\n"]
    for length in (0, len(text) - 3, *ends, *(end + 1 for end in ends)):
        with pytest.raises(Fault):
            config_file.parse(text[:length], FILE)


SCENARIOS = [
    {"size": 3, "rate": 0.5, "zip": "01234", "wet": True, "land": "NO", "at": [1, 2]},
    {"size": 5, "rate": math.inf, "zip": "56789", "wet": False, "land": "\U0001f30d"},
]
FIRST = '{"size": 3, "rate": 0.5, "zip": "01234", "wet": true, "land": "NO", "at": [1, 2]}'
SECOND = '{"size": 5, "rate": Infinity, "zip": "56789", "wet": false, "land": "\\ud83c\\udf0d"}'
TABLE = 'size,rate,zip,wet,land,at\n3,0.5,01234,TRUE,NO,"[1, 2]"\n5,inf,56789,false,\U0001f30d,\n'


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", f"[{FIRST},\n\t{SECOND}]"),
        ("a.jsonl", f"{FIRST}\r\n\r\n{SECOND}"),
        ("a.csv", TABLE),
        ("a.tsv", TABLE.replace(",", "\t").replace("1\t ", "1, ").replace(".", "\uff0e")),
        ("a.CSV", "\ufeffsep=;\n" + TABLE.replace(",", "; ").replace("1;  2", "1, 2") + ";;;;;\n"),
    ],
)
def test_scenarios_read_alike_in_every_form(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert repr(read_scenarios(tmp_path / name)) == repr(SCENARIOS)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.csv", "size;rate\n3;0,5\n", "0,5 in the column rate"),
        ("a.csv", "size,rate\n3,1\n4,N/A\n", "N/A in the column rate"),
        ("a.csv", "My title\nsize,rate\n3,1\n", "no key above it"),
        ("a.csv", "rate\n0.5\n2\nabout 3\n", "about 3 in the column rate"),
        ("a.csv", "port,size\na,1\nb,2\nTotal,3\n", "is a total"),
        ("a.csv", "3,1\n4,2\n", "first row holds a number"),
        ("a.csv", "size,rate\n3\n", "fewer cells"),
        ("a.csv", "rush\nYes\nno\n", "yes and no"),
        ("a.csv", "size,size\n3,4\n", "duplicate"),
        ("a.jsonl", '{"size": 3}\n{"size":', r"a\.jsonl:2"),
    ],
)
def test_scenarios_with_no_single_reading_are_refused(tmp_path, name, text, words):
    (tmp_path / name).write_text(text)
    with pytest.raises(Fault, match=words):
        read_scenarios(tmp_path / name)
