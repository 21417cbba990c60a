"""DQN and SAC beside Stable-Baselines3's, on one thread: whole runs, and their updates alone.

    pip install stable-baselines3
    python benchmarks/replay_speed.py

Both get eight env copies, Adam, one-step targets, and equal networks, minibatches and numbers of
gradient steps. So our SAC moves its actor on each step here, and not on every second one.
"""

import contextlib
import io
import json
import tempfile
import timeit

import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.env_util import make_vec_env

import runner
from runner.algorithms.sac import learner

COPIES, EVERY, MINIBATCH, STEPS = 8, 4, 128, 6144
JOBS = ("dqn", "CartPole-v1"), ("dqn", "Acrobot-v1"), ("sac", "Pendulum-v1")


def ours(policy, env_id):
    settings = [
        *("env=gymnasium", f"env.id={env_id}", f"policy={policy}", "policy.optimizer=adam"),
        *("policy.lookahead=1", f"policy.train_every={EVERY}", f"policy.minibatch={MINIBATCH}"),
        *("resources.workers=0", "resources.threads=1", f"resources.envs_per_worker={COPIES}"),
        *(f"train.total_steps={STEPS}", "eval.episodes=1"),
    ]
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        run = runner.train(overrides=[*settings, f"hydra.run.dir={folder}"])
        lines = (run.dir / "metrics.jsonl").read_text(encoding="utf-8").splitlines()
    phases = [f"time/{name}" for name in ("env", "acting", "waiting", "update")]
    seconds = np.array([[json.loads(line)[phase] for phase in phases] for line in lines])
    return STEPS / seconds.sum(), STEPS / seconds[:, -1].sum()


def theirs(policy, env_id):
    widths = [64, 64] if policy == "dqn" else {"pi": [64, 64], "qf": [128, 128]}
    model = getattr(sb3, policy.upper())(
        "MlpPolicy",
        make_vec_env(env_id, COPIES),
        learning_starts=0,
        batch_size=MINIBATCH,
        train_freq=1,
        gradient_steps=COPIES // EVERY,
        policy_kwargs={"net_arch": widths},
        device="cpu",
    )
    train, updates = model.train, []
    model.train = lambda **sizes: updates.append(timeit.timeit(lambda: train(**sizes), number=1))
    return STEPS / timeit.timeit(lambda: model.learn(STEPS), number=1), STEPS / sum(updates)


if __name__ == "__main__":
    torch.set_num_threads(1)
    learner.STEPS_PER_ACTOR_STEP = 1
    for job in JOBS:
        own, other = np.max([(ours(*job), theirs(*job)) for _ in range(3)], 0)
        whole, updates = own / other
        print(
            f"{' on '.join(job)}: {own[0]:,.0f} steps a second against {other[0]:,.0f},"
            f" a ratio of {whole:.2f}; for the updates alone, {updates:.2f}"
        )
