"""One run of Stable-Baselines3's PPO on its defaults. learning.py starts it, in that venv."""

import sys
from pathlib import Path

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

if __name__ == "__main__":
    env_id, steps, episodes, seed, result = sys.argv[1:]
    torch.set_num_threads(1)
    model = PPO("MlpPolicy", env_id, seed=int(seed), device="cpu").learn(int(steps))
    envs = make_vec_env(env_id, 10, seed=1000 + int(seed))
    mean, _ = evaluate_policy(model, envs, int(episodes), deterministic=False)  # sampled, as ours
    Path(result).write_text(str(mean), encoding="utf-8")
