"""`loggers=mlflow`. Its store is MLFLOW_TRACKING_URI, or MLflow's own default on this disk."""

from __future__ import annotations

import re
import time
from typing import Any

from runner.training.trackers.tracker import Tags, Tracker

STATUS = {"finished": "FINISHED", "failed": "FAILED"}
LONGEST_KEY, LONGEST_VALUE = 240, 5000


class MLflow(Tracker):
    """The project is an experiment there, and a sweep is the tag `sweep`."""

    package = "mlflow"
    variables = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # the next delivery tries again
        "MLFLOW_LOGGING_LEVEL": "WARNING",
    }

    def open(self, known: str | None, name: str, group: str | None, config: dict[str, Any]) -> str:
        import mlflow
        from mlflow.entities import Param, RunTag

        self.client = client = mlflow.MlflowClient()
        if known:
            client.update_run(known, "RUNNING")
        experiment = None if known else mlflow.set_experiment(self.project).experiment_id
        run = client.get_run(known) if known else client.create_run(experiment, run_name=name)
        self.id, stored = str(run.info.run_id), run.data.params
        texts = {_key(key): str(value)[:LONGEST_VALUE] for key, value in config.items()}
        params = [Param(key, text) for key, text in texts.items() if key not in stored]
        # A parameter cannot change, so what a resume has changed becomes a tag.
        tags = {f"resumed.{k}": text for k, text in texts.items() if stored.get(k, text) != text}
        tags |= {"sweep": group} if group else {}
        client.log_batch(self.id, params=params, tags=[RunTag(*each) for each in tags.items()])
        return self.id

    def send(self, lines: list[Tags]) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        points = ((tag, x, line["steps"]) for line in lines for tag, x in line.items())
        metrics = [Metric(_key(tag), x, now, int(at)) for tag, x, at in points if tag != "steps"]
        self.client.log_batch(self.id, metrics)

    def finish(self, summary: dict[str, Any]) -> None:
        """A resume may have evaluated at a step that had been sent."""
        sent = self.client.get_run(self.id).data.metrics
        unsent = {tag: x for tag, x in summary["metrics"].items() if sent.get(_key(tag)) != x}
        if unsent and summary["status"] == "finished":
            self.send([unsent | {"steps": summary["steps"]}])
        self.client.set_tag(self.id, "reason", summary["reason"][:LONGEST_VALUE])
        self.client.set_terminated(self.id, STATUS.get(summary["status"], "KILLED"))


def _key(text: str) -> str:
    """MLflow takes only some characters, and nothing that could pass for another path."""
    parts = re.sub(r"[^\w./ -]", "_", text)[:LONGEST_KEY].split("/")
    return "/".join(part if part.strip(".") else "_" for part in parts)
