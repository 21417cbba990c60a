"""One run of another trainer, or of the env alone. compare.py starts this file and times it.

Each peer has its own virtual environment, so each function imports only what it needs.
"""

import argparse
import math
import multiprocessing
import os
import runpy
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import mean

import workloads
from workloads import (
    BATCH,
    COPIES,
    EPOCHS,
    HIDDEN,
    JAX_SPREAD,
    MINIBATCHES,
    NAVIGATION,
    NAVIGATION_STEPS,
)

REACHED = "reached the goal"


def env_alone(job: argparse.Namespace) -> None:
    """Step the env with fixed actions, which no collector with as many processes can beat."""
    play = navigation_alone if job.workload == "navigation" else plain_alone
    if not job.workers:
        return play(job, job.batches * job.batch)
    with multiprocessing.Pool(job.workers) as pool:
        pool.starmap(play, [(job, job.batches * job.batch // job.workers)] * job.workers)


def plain_alone(job: argparse.Namespace, steps: int) -> None:
    env = getattr(workloads, job.workload)()
    env.reset(seed=0)
    actions = {agent: env.action_space(agent).sample() for agent in env.agents}
    for _ in range(steps):
        env.step(actions)
        if not env.agents:
            env.reset()


def navigation_alone(job: argparse.Namespace, steps: int) -> None:
    import torch
    import vmas

    torch.set_num_threads(1)  # which is quicker here than two
    env = vmas.make_env("navigation", job.copies, max_steps=NAVIGATION_STEPS, seed=0, **NAVIGATION)
    actions = env.get_random_actions()
    for step in range(1, steps // job.copies + 1):
        env.step(actions)
        if step % NAVIGATION_STEPS == 0:
            env.reset()


def sb3(job: argparse.Namespace) -> None:
    import torch
    from stable_baselines3 import PPO

    torch.set_num_threads(1 if job.workers else job.cores)
    through_supersuit(job, PPO)


def sbx(job: argparse.Namespace) -> None:
    from sbx import PPO

    through_supersuit(job, PPO)


def through_supersuit(job: argparse.Namespace, algorithm: type) -> None:
    """Train with a class that has the interface of Stable-Baselines3's PPO."""
    import supersuit
    from stable_baselines3.common.vec_env import VecMonitor

    agents = supersuit.pettingzoo_env_to_vec_env_v1(getattr(workloads, job.workload)())
    envs = supersuit.concat_vec_envs_v1(
        agents, job.copies, num_cpus=job.workers, base_class="stable_baselines3"
    )
    envs = envs if job.goal is None else VecMonitor(envs)
    decisions = job.batch * agents.num_envs  # SuperSuit presents each agent as an env
    with closing(envs):  # or its workers keep a failed process alive
        model = algorithm(
            "MlpPolicy",
            envs,
            n_steps=job.batch // job.copies,
            n_epochs=EPOCHS,
            batch_size=decisions // MINIBATCHES,
            policy_kwargs={"net_arch": HIDDEN},
        )
        model._stats_window_size = 300  # SBX's constructor does not take it
        for _ in range(job.batches):
            model.learn(decisions, reset_num_timesteps=False)
            if job.goal is not None and mean(e["r"] for e in model.ep_info_buffer) >= job.goal:
                print(REACHED)
                return
    check_steps(job, model.num_timesteps // agents.num_envs)


def rllib(job: argparse.Namespace) -> None:
    import ray
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
    from ray.tune import register_env

    make = getattr(workloads, job.workload)
    agents = make().possible_agents
    policy_of = {agent: "shared" if job.mapping == "shared" else agent for agent in agents}
    policies = set(policy_of.values())

    ray.init(num_cpus=job.cores + 1, include_dashboard=False)  # one more, for the learner
    register_env("workload", lambda _: ParallelPettingZooEnv(make()))
    config = PPOConfig().environment("workload")
    config.multi_agent(
        policies=policies, policy_mapping_fn=lambda agent, *_, **__: policy_of[agent]
    )
    config.rl_module(model_config={"fcnet_hiddens": HIDDEN, "vf_share_layers": False})
    config.env_runners(
        num_env_runners=job.workers,
        num_envs_per_env_runner=job.copies // (job.workers or 1),
        sample_timeout_s=600,
    )
    config.training(
        train_batch_size_per_learner=job.batch,
        num_epochs=EPOCHS,
        minibatch_size=job.batch * len(agents) // len(policies) // MINIBATCHES,
    )
    # Validation refuses a minibatch larger than the batch, though one counts decisions and the
    # other env steps.
    config.experimental(_validate_config=False)
    algorithm = config.build_algo()
    for _ in range(job.batches):
        result = algorithm.train()
        total = result["env_runners"].get("episode_return_mean", -math.inf)
        if job.goal is not None and total / len(agents) >= job.goal:
            ray.shutdown()
            end_at_the_goal()
    algorithm.stop()
    ray.shutdown()
    check_steps(job, result["env_runners"]["num_env_steps_sampled_lifetime"])


def benchmarl(job: argparse.Namespace) -> None:
    from benchmarl.algorithms import IppoConfig
    from benchmarl.environments import VmasTask
    from benchmarl.experiment import Callback, Experiment, ExperimentConfig
    from benchmarl.models import MlpConfig

    class Goal(Callback):
        def on_batch_collected(self, batch: object) -> None:
            if job.goal is not None and self.experiment.mean_return >= job.goal:
                end_at_the_goal()

    task = VmasTask.NAVIGATION.get_from_yaml()
    task.config.update(NAVIGATION, max_steps=NAVIGATION_STEPS)
    network = MlpConfig.get_from_yaml()
    network.num_cells = HIDDEN

    config = ExperimentConfig.get_from_yaml()
    config.share_policy_params = True
    config.max_n_frames = job.batches * job.batch
    config.on_policy_collected_frames_per_batch = job.batch
    config.on_policy_n_envs_per_worker = job.copies
    config.on_policy_n_minibatch_iters = EPOCHS
    config.on_policy_minibatch_size = job.batch // MINIBATCHES
    config.evaluation = config.render = config.create_json = config.checkpoint_at_end = False
    config.loggers = []
    config.checkpoint_interval = 0
    with tempfile.TemporaryDirectory() as config.save_folder:
        experiment = Experiment(
            task=task,
            algorithm_config=IppoConfig.get_from_yaml(),
            model_config=network,
            seed=0,
            config=config,
        )
        experiment.callbacks.append(goal := Goal())  # only now, or it would be pickled
        goal.experiment = experiment
        experiment.run()
    check_steps(job, experiment.total_frames)


def jaxmarl(job: argparse.Namespace) -> None:
    """Its IPPO is no part of the package, so it is read from a clone of its repository."""
    import jax
    import wandb
    import yaml

    def log(metrics: dict) -> None:  # its returns are summed over the three agents
        if job.goal is not None and metrics["returned_episode_returns"] / 3 >= job.goal:
            seen.append(True)
        if len(seen) > 1:  # the first batch also counts episodes that have not ended, as 0
            end_at_the_goal()

    folder, seen, wandb.log = Path(os.environ["JAXMARL"], "baselines", "IPPO"), [], log
    config = yaml.safe_load((folder / "config" / "ippo_ff_mpe.yaml").read_text())
    config |= {"ENV_NAME": JAX_SPREAD, "NUM_ENVS": job.copies, "NUM_STEPS": job.batch // job.copies}
    config |= {"UPDATE_EPOCHS": EPOCHS, "NUM_MINIBATCHES": MINIBATCHES}
    config["TOTAL_TIMESTEPS"] = job.batches * job.batch
    train = runpy.run_path(str(folder / "ippo_ff_mpe.py"))["make_train"](config)
    jax.block_until_ready(jax.jit(train)(jax.random.PRNGKey(0)))


def end_at_the_goal() -> None:
    print(REACHED, flush=True)
    os._exit(0)  # also from inside a library's own loop


def check_steps(job: argparse.Namespace, done: int) -> None:
    """A peer that stopped early would look fast."""
    if done < job.batches * job.batch:
        raise SystemExit(f"{job.peer} took {done} env steps, not {job.batches * job.batch}")


PEERS = {
    "env": env_alone,
    "sb3": sb3,
    "sbx": sbx,
    "rllib": rllib,
    "benchmarl": benchmarl,
    "jaxmarl": jaxmarl,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("workload")
    parser.add_argument("--mapping", choices=["independent", "shared"], default="shared")
    parser.add_argument("--batches", type=int, default=1)
    parser.add_argument("--batch", type=int, default=BATCH)
    parser.add_argument("--copies", type=int, default=COPIES)
    parser.add_argument("--goal", type=float, help="end at this mean return of an agent")
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--cores", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    PEERS[arguments.peer](arguments)
