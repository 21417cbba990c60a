"""The `replay` command: the episode that failed, in this process, with no deadline."""

from __future__ import annotations

from runner.algorithms.choosing import with_algorithms
from runner.core.findings import Fault, Finding
from runner.core.settings import Settings
from runner.core.state import FailedEpisode
from runner.environments.spaces.codecs import Codecs
from runner.environments.vector.base import VectorOptions
from runner.environments.vector.create import create_vector_env
from runner.environments.vector.factory import EnvFactory
from runner.environments.vector.open_envs import OpenEnvs
from runner.environments.vector.seats import AgentSpaces
from runner.process.console import Console
from runner.process.descendants import ending_what_envs_start
from runner.process.generators import globals_kept
from runner.process.watchdog import WATCHDOG
from runner.resolver.resolve import needs_central_state


def replay_episode(settings: Settings, episode: FailedEpisode, console: Console) -> None:
    """Raises the fault again, if it comes again."""

    def report(finding: Finding) -> None:
        if finding.level == "error":
            raise Fault(finding)

    settings = settings.for_evaluation() if episode.in_evaluation else settings
    envs = OpenEnvs()
    factory = EnvFactory(settings, envs, api=episode.api)
    codecs = Codecs.empty(settings.adapter)
    agent_spaces = AgentSpaces(episode.api, codecs, plain_actions=episode.plain_actions)
    options = VectorOptions(
        copies=episode.copies if factory.batched else 1,
        central_state=needs_central_state(with_algorithms(settings, users_too=True)),
        first_copy=episode.copy,
    )
    console.say(f"replaying {episode.log.steps:,} steps from reset(seed={episode.log.seed})")
    with ending_what_envs_start(WATCHDOG.owns_process), globals_kept():
        try:
            with envs.in_use():
                vector = create_vector_env(factory, agent_spaces, episode.seeds, report, options)
                for _ in vector.replay([episode.log]):
                    vector.check_spaces(0)
        finally:
            envs.close_in_time(None)
    console.say(
        "no fault this time: either it is fixed, or it depends on more than this episode's seed and"
        " actions,\nsuch as earlier episodes or a global random generator. To meet it again in one"
        " process, train with resources=debug"
    )
