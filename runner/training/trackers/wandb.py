"""`loggers=wandb`. It stays offline, in the run's folder, unless WANDB_MODE says otherwise."""

from __future__ import annotations

from typing import Any

from runner.training.trackers.tracker import Tags, Tracker


class WandB(Tracker):
    """A sweep is a group there. `wandb sync` joins the parts of a run that was resumed offline."""

    package = "wandb"
    variables = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}

    def open(self, known: str | None, name: str, group: str | None, config: dict[str, Any]) -> str:
        import wandb

        self.run = wandb.init(
            id=known,
            resume="allow",
            project=self.project,
            name=name,
            group=group,
            config=config,
            dir=self.folder.path,
            # These would describe the tracker's process, and not training.
            settings=wandb.Settings(console="off", x_disable_meta=True, x_disable_stats=True),
        )
        return str(self.run.id)

    def send(self, lines: list[Tags]) -> None:
        for line in lines:
            self.run.log(line, step=int(line["steps"]), commit=True)

    def finish(self, summary: dict[str, Any]) -> None:
        import wandb

        self.run.summary.update(summary["metrics"] | {"reason": summary["reason"]})
        self.run.finish(exit_code=int(summary["status"] != "finished"))
        wandb.teardown()  # before this process ends what it has started
