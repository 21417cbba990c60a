import csv
import json

import pytest

from runner.cli.commands import report as command
from runner.store import config_file


@pytest.fixture
def make_run(tmp_path):
    """Write a run folder. `curve` maps steps to returns; other keywords are config sections."""

    def make(folder, seed=0, final=1.0, *, curve=None, status="finished", source="aaaa", **config):
        path = tmp_path / folder
        path.mkdir(parents=True)
        final = final if isinstance(final, dict) else {"episode/return": final}
        evaluation = {f"eval/{tag}": value for tag, value in final.items()}
        curve = {100: 0.0, 200: 1.0} if curve is None else curve
        lines = [{"steps": steps, "episode/return": value} for steps, value in curve.items()]
        lines = lines or [{"steps": 0}]
        lines[-1] |= evaluation
        summary = {"format": 1, "status": status, "reason": "why", "metrics": lines[-1]}
        summary["steps"] = lines[-1]["steps"]
        files = {
            "config.yaml": config_file.dump({"name": None, "seed": seed, **config}),
            "provenance.json": json.dumps({"format": 1, "env_source_hash": source}),
            "metrics.jsonl": "".join(json.dumps(line) + "\n" for line in lines),
            "summary.json": json.dumps(summary),
        }
        for name, text in files.items():
            (path / name).write_text(text, encoding="utf-8")
        return path

    return make


@pytest.fixture
def read_csv(tmp_path):
    def read(name):
        with (tmp_path / name).open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    return read


@pytest.fixture
def report(tmp_path, capsys):
    """Run the command on the test's folder, and return what it printed."""

    def run(*options):
        command([str(tmp_path), *map(str, options)])
        return capsys.readouterr().out

    return run
