"""Users' own learners and callbacks. They are the examples of docs/extending.md."""

from collections import deque

import torch

import runner


class SmallLogits(runner.PPO):
    """PPO that keeps its logits small, and so stays able to change its mind."""

    class Settings(runner.PPO.Settings):
        penalty: float = 0.01

    tags = ("logit_size",)  # so that a setting such as checkpoint.best can name it

    def loss(self, minibatch):
        size = minibatch.outputs.square().mean()
        minibatch.log("logit_size", size)
        return super().loss(minibatch) + self.settings.penalty * size


class Curriculum(runner.Callback):
    """Raises the env's level whenever most of the recent episodes were successes."""

    def __init__(self, window=50, goal=0.8, top=5):
        self.goal, self.top = goal, top
        self.level, self.recent = 1, deque(maxlen=window)

    def after_episode(self, run, episode):
        self.recent.append(episode.metrics["env/is_success"])

    def after_update(self, run):
        window = self.recent.maxlen
        if len(self.recent) == window and sum(self.recent) >= self.goal * window:
            if self.level == self.top:
                run.stop()
            self.level = min(self.level + 1, self.top)
            self.recent.clear()
        run.set_env("level", self.level)
        run.log("curriculum/level", self.level)


class Reinforce(runner.Algorithm):
    """The policy gradient of Williams (1992), with the batch's mean return as its baseline."""

    class Settings(runner.Algorithm.Settings):
        lr: float = 0.01

    def setup(self):
        self.optimisers = {
            name: torch.optim.Adam(policy.parameters(), self.settings.lr)
            for name, policy in self.policies.items()
        }

    def update(self, batches, progress):
        tags = {}
        for name, batch in batches.items():
            policy, optimiser, rows = self.policies[name], self.optimisers[name], batch.complete
            returns = policy.tensor(batch.returns(self.gamma)[rows])
            log_prob, _ = policy.evaluate_actions(batch, rows)
            loss = -(log_prob * (returns - returns.mean())).mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            tags[f"loss/{name}"] = loss
        return tags

    def state(self):
        return {name: optimiser.state_dict() for name, optimiser in self.optimisers.items()}

    def load_state(self, state):
        for name, optimiser in self.optimisers.items():
            optimiser.load_state_dict(state[name])
            optimiser.param_groups[0]["lr"] = self.settings.lr  # which a resume may have changed
