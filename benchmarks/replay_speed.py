"""DQN and SAC beside Stable-Baselines3's, in env steps a second on one thread.

    pip install stable-baselines3
    python benchmarks/replay_speed.py

Both get eight env copies, Adam, one-step targets, and equal networks, minibatches and numbers of
steps for their critics. Our SAC moves its actor on every second step, and theirs on each.
"""

import contextlib
import io
import json
import tempfile
import time

import stable_baselines3 as sb3
import torch
from stable_baselines3.common.env_util import make_vec_env

import runner

COPIES, EVERY, MINIBATCH, STEPS = 8, 4, 128, 6144
JOBS = {"dqn": "Acrobot-v1", "sac": "Pendulum-v1"}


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
    return STEPS / sum(json.loads(line)[phase] for line in lines for phase in phases)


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
    start = time.perf_counter()
    model.learn(STEPS)
    return STEPS / (time.perf_counter() - start)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for job in JOBS.items():
        own, other = (max(measure(*job) for _ in range(2)) for measure in (ours, theirs))
        print(f"{job[0]}: {own:,.0f} against {other:,.0f}, a ratio of {own / other:.2f}")
