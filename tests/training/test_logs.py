import io
import shutil

import pytest
import yaml
from PIL import Image
from run_envs import Cue, Drawn, checkpoint, events, summary
from support import train
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.context import RequestContext
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams import api_pb2, backend_context, list_session_groups, metadata

import runner


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    (folder / "events.out.tfevents.1.their-machine").touch()
    return train(folder, Drawn, "policy.lr=0.002", "eval.gif=true", "name=first try")


def test_tensorboard_reads_the_same_scalars_as_metrics_jsonl(run):
    reader = events(run.dir)
    assert set(reader.Tags()["scalars"]) == set(run.metrics)
    for tag in run.metrics:
        logged = [(row["steps"], pytest.approx(row[tag])) for row in run.history if tag in row]
        assert [(point.step, point.value) for point in reader.Scalars(tag)] == logged
    assert [row["steps"] for row in run.history] == [64, 128]
    assert run.metrics["episode/length"] == run.metrics["eval/episode/length"] == 5
    assert {"return/left", "entropy/right", "kl/left", "time/steps_per_second"} <= set(run.metrics)


def test_tensorboard_holds_the_config_and_plan_as_text(run):
    config, plan = (events(run.dir).Tensors(tag)[0].tensor_proto for tag in ("config", "plan"))
    assert yaml.safe_load(config.string_val[0])["policy"]["lr"] == 0.002
    assert b"run_envs.Drawn" in plan.string_val[0]


def test_tensorboard_holds_the_hyperparameters_in_the_runs_own_folder(run):
    content = events(run.dir).PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    values = metadata.parse_session_start_info_plugin_data(content).hparams
    assert values["policy.lr"].number_value == 0.002
    assert values["name"].string_value == "first try"
    assert not list(run.dir.glob("*/events*"))


def test_tensorboard_shows_each_run_as_a_trial_with_its_latest_settings(run, tmp_path):
    for name in ("a", "b"):
        shutil.copytree(run.dir, tmp_path / name / "sweep" / "seed-0")
    runner.resume(tmp_path / "b/sweep/seed-0", ["train.total_steps=192", "policy.lr=0.5"])
    reader = EventMultiplexer().AddRunsFromDirectory(str(tmp_path)).Reload()
    provider = MultiplexerDataProvider(reader, str(tmp_path))
    context = backend_context.Context(TBContext(data_provider=provider))
    request = api_pb2.ListSessionGroupsRequest(slice_size=9, allowed_statuses=[0])
    table = list_session_groups.Handler(RequestContext(), context, "", request).run()
    rates = [trial.hparams["policy.lr"].number_value for trial in table.session_groups]
    assert rates == [0.002, 0.5]


def test_tensorboard_holds_a_gif_of_the_evaluation(run):
    (image,) = events(run.dir).Images("eval/film")
    gif = Image.open(io.BytesIO(image.encoded_image_string))
    assert (image.step, image.width, image.height, gif.n_frames) == (128, 12, 8, 6)


def test_another_programs_event_file_is_left_alone(run):
    assert (run.dir / "events.out.tfevents.1.their-machine").exists()


def test_the_summary_holds_each_tags_last_value(run):
    ended, last = summary(run.dir), dict(run.history[-1])
    assert (ended["status"], ended["steps"]) == ("finished", last.pop("steps"))
    assert ended["metrics"] == last


@pytest.mark.parametrize(
    ("limit", "reason", "steps"),
    [
        ("train.total_steps=1.5e2", "train.total_steps", 192),
        ("train.total_steps=0", "train.total_steps", 0),
        ("train.stop.iterations=3", "train.stop.iterations", 192),
        ("train.stop.episodes=13", "train.stop.episodes", 128),  # 12 end in the first batch
        ("train.stop.seconds=1e-9", "train.stop.seconds", 64),
        ("train.stop={metric:env/level,at_least:100}", "train.stop.metric", 384),
    ],
)
def test_the_first_limit_reached_ends_the_run(tmp_path, limit, reason, steps):
    train(tmp_path, Cue, "train.total_steps=null", "+schedules.level=[[0,0],[999,999]]", limit)
    ended = summary(tmp_path)
    assert (ended["status"], ended["reason"], ended["steps"]) == ("finished", reason, steps)
    assert ended["metrics"]["eval/episode/length"] == 5
    assert (tmp_path / "checkpoints" / f"step_{steps:010d}.pt").exists()


def test_the_last_few_checkpoints_and_the_best_are_kept(tmp_path):
    dip = "+schedules.level=[[0,9],[64,0],[128,0],[256,9]]"  # the batch up to step 128 is all 0
    options = ("checkpoint.every=64", "checkpoint.keep=2", "checkpoint.best=-env/level")
    run = train(tmp_path, Cue, "train.total_steps=320", dip, *options)
    names = sorted(file.stem for file in (tmp_path / "checkpoints").iterdir())
    assert names == ["best", "step_0000000256", "step_0000000320"]
    lowest = min(run.history, key=lambda row: row["env/level"])
    best = checkpoint(tmp_path / "checkpoints" / "best.pt")
    assert (best["progress"]["steps"], lowest["steps"]) == (128, 192)  # who played that batch
