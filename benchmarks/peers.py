"""One run of another trainer, or of the env alone. compare.py starts this file and times it.

Each peer has its own virtual environment, so each function imports only what it needs.
"""

import argparse
import multiprocessing
import os
import tempfile

import workloads
from workloads import BATCH, COPIES, EPOCHS, HIDDEN, MINIBATCHES, NAVIGATION, NAVIGATION_STEPS


def env_alone(job: argparse.Namespace) -> None:
    """Step the env with fixed actions, which no collector with as many processes can beat."""
    play = navigation_alone if job.workload == "navigation" else plain_alone
    if not job.workers:
        return play(job, job.batches * BATCH)
    with multiprocessing.Pool(job.workers) as pool:
        pool.starmap(play, [(job, job.batches * BATCH // job.workers)] * job.workers)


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

    torch.set_num_threads(1)
    env = vmas.make_env("navigation", COPIES, max_steps=NAVIGATION_STEPS, seed=0, **NAVIGATION)
    actions = env.get_random_actions()
    for step in range(1, steps // COPIES + 1):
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

    agents = supersuit.pettingzoo_env_to_vec_env_v1(getattr(workloads, job.workload)())
    envs = supersuit.concat_vec_envs_v1(
        agents, COPIES, num_cpus=job.workers, base_class="stable_baselines3"
    )
    decisions = BATCH * agents.num_envs  # SuperSuit presents each agent as an env
    model = algorithm(
        "MlpPolicy",
        envs,
        n_steps=BATCH // COPIES,
        n_epochs=EPOCHS,
        batch_size=decisions // MINIBATCHES,
        policy_kwargs={"net_arch": HIDDEN},
    )
    model.learn(job.batches * decisions)
    envs.close()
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
        num_envs_per_env_runner=COPIES // (job.workers or 1),
        sample_timeout_s=600,
    )
    config.training(
        train_batch_size_per_learner=BATCH,
        num_epochs=EPOCHS,
        minibatch_size=BATCH * len(agents) // len(policies) // MINIBATCHES,
    )
    # Validation refuses a minibatch larger than the batch, though one counts decisions and the
    # other env steps.
    config.experimental(_validate_config=False)
    algorithm = config.build_algo()
    for _ in range(job.batches):
        result = algorithm.train()
    algorithm.stop()
    ray.shutdown()
    check_steps(job, result["env_runners"]["num_env_steps_sampled_lifetime"])


def benchmarl(job: argparse.Namespace) -> None:
    from benchmarl.algorithms import IppoConfig
    from benchmarl.environments import VmasTask
    from benchmarl.experiment import Experiment, ExperimentConfig
    from benchmarl.models import MlpConfig

    task = VmasTask.NAVIGATION.get_from_yaml()
    task.config.update(NAVIGATION, max_steps=NAVIGATION_STEPS)
    network = MlpConfig.get_from_yaml()
    network.num_cells = HIDDEN

    config = ExperimentConfig.get_from_yaml()
    config.share_policy_params = True
    config.max_n_frames = job.batches * BATCH
    config.on_policy_collected_frames_per_batch = BATCH
    config.on_policy_n_envs_per_worker = COPIES
    config.on_policy_n_minibatch_iters = EPOCHS
    config.on_policy_minibatch_size = BATCH // MINIBATCHES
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
        experiment.run()
    check_steps(job, experiment.total_frames)


def check_steps(job: argparse.Namespace, done: int) -> None:
    """A peer that stopped early would look fast."""
    if done < job.batches * BATCH:
        raise SystemExit(f"{job.peer} took {done} env steps, not {job.batches * BATCH}")


PEERS = {"env": env_alone, "sb3": sb3, "sbx": sbx, "rllib": rllib, "benchmarl": benchmarl}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("workload")
    parser.add_argument("--mapping", choices=["independent", "shared"], default="shared")
    parser.add_argument("--batches", type=int, default=1)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--cores", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    PEERS[arguments.peer](arguments)
