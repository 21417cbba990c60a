"""The scenarios of VMAS, a 2D physics simulator in torch, as a batched env."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
import vmas
from gymnasium import spaces
from vmas.simulator import core
from vmas.simulator.environment import Environment

from ._options import choice, whole


class Vmas:
    """`num_envs` copies of one scenario. Further keyword arguments go to the scenario."""

    metadata = {"name": "vmas", "render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(
        self,
        num_envs: int,
        scenario: Any,
        max_steps: int | None = 100,
        continuous_actions: bool = True,
        device: str = "cpu",
        render_mode: str | None = None,
        **scenario_kwargs: Any,
    ) -> None:
        self.num_envs = whole("num_envs", num_envs)
        self.render_mode = choice("render_mode", render_mode, None, "rgb_array")
        self._title = scenario if isinstance(scenario, str) else type(scenario).__name__
        self._generators = list(Environment.vmas_random_state)
        self._device, self._gpu_generator = torch.device(device), None
        with self._own_generators():
            self.simulator = vmas.make_env(
                _known(scenario),
                num_envs=self.num_envs,
                device=device,
                continuous_actions=choice("continuous_actions", continuous_actions, True, False),
                max_steps=None if max_steps is None else whole("max_steps", max_steps),
                seed=0,  # some scenarios draw their masses and shapes once, when they are built
                dict_spaces=True,
                clamp_actions=True,
                terminated_truncated=True,
                **scenario_kwargs,
            )
        self.possible_agents = [agent.name for agent in self.simulator.agents]
        self._observation_spaces = _converted(self.simulator.observation_space)
        self._action_spaces = _converted(self.simulator.action_space)

    def observation_space(self, agent: str) -> spaces.Space:
        return self._observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self._action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[dict, dict]:
        mask = (options or {}).get("reset_mask")
        marked = None if mask is None else torch.as_tensor(mask).nonzero().flatten().tolist()
        with self._own_generators():
            if seed is not None:
                self.simulator.seed(int(seed) % 2**32)  # all that NumPy's global generator takes
            if marked is None or len(marked) == self.num_envs:
                observations = self.simulator.reset()
            else:
                for index in marked:  # a scenario can restart all its copies or one, no subset
                    self.simulator.reset_at(index, return_observations=False)
                [observations] = self.simulator.get_from_scenario(
                    get_observations=True, get_rewards=False, get_infos=False, get_dones=False
                )
        return observations, {agent: {} for agent in self.possible_agents}

    def step(self, actions: Mapping[str, Any]) -> tuple[dict, dict, Any, Any, dict]:
        device = self.simulator.device
        # VMAS would add the missing axis of a discrete action in place, to the caller's tensor.
        rows = [
            torch.as_tensor(actions[agent], device=device).reshape(self.num_envs, -1)
            for agent in self.possible_agents
        ]
        with self._own_generators():
            observations, rewards, terminated, truncated, infos = self.simulator.step(rows)
        rewards = {agent: reward.reshape(self.num_envs) for agent, reward in rewards.items()}
        infos = {agent: self._numbers(info) for agent, info in infos.items()}
        return observations, rewards, terminated, truncated, infos

    def close(self) -> None:
        """Nothing is held open."""

    def render(self) -> np.ndarray:
        """Copy 0 from above. VMAS's own viewer needs OpenGL and a display, which servers lack."""
        from ._drawing import Canvas

        world = self.simulator.world
        canvas = Canvas(self._title, f"step {int(self.simulator.steps[0])}", height=480)
        entities = [e for e in world.landmarks + world.agents if e.is_rendering[0]]
        reach = max([1.2, *(float(agent.state.pos[0].abs().max()) + 0.1 for agent in world.agents)])
        scale = 210 / reach
        for entity in entities:
            x, y = entity.state.pos[0].tolist()
            x, y, shape = 240 + scale * x, 258 - scale * y, entity.shape
            tint = torch.as_tensor(entity.color).reshape(-1)[:3].clamp(0, 1).tolist()
            opacity = 1.0 if isinstance(entity, core.Agent) else 0.5
            colour = tuple(round(255 * (1 - opacity + opacity * part)) for part in tint)
            if isinstance(shape, core.Sphere):
                canvas.disc(x, y, scale * shape.radius, colour)
                continue
            width = scale * shape.width if isinstance(shape, core.Box) else 3
            turn = -float(entity.state.rot[0])
            facing = complex(math.cos(turn), math.sin(turn))
            corners = [
                complex(x, y) + facing * complex(along * scale * shape.length, across * width) / 2
                for along, across in ((-1, -1), (1, -1), (1, 1), (-1, 1))
            ]
            canvas.polygon([(corner.real, corner.imag) for corner in corners], colour)
        return canvas.pixels()

    @contextmanager
    def _own_generators(self) -> Iterator[None]:
        """VMAS keeps one random state for all its envs, so that one env's draws shift another's."""
        Environment.vmas_random_state[:] = self._generators
        with nullcontext() if self._device.type == "cpu" else self._own_gpu_generator():
            yield
        self._generators = list(Environment.vmas_random_state)

    @contextmanager
    def _own_gpu_generator(self) -> Iterator[None]:
        """That state leaves out a GPU's generator, which VMAS seeds and draws from all the same."""
        gpu = torch.get_device_module(self._device)
        outside = gpu.get_rng_state(self._device)
        if self._gpu_generator is not None:
            gpu.set_rng_state(self._gpu_generator, self._device)
        yield
        self._gpu_generator = gpu.get_rng_state(self._device)
        gpu.set_rng_state(outside, self._device)

    def _numbers(self, info: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        """The entries that hold one finite number for each copy."""
        return {
            key: value.reshape(self.num_envs)
            for key, value in info.items()
            if isinstance(value, torch.Tensor)
            and value.shape in ((self.num_envs,), (self.num_envs, 1))
            and value.isfinite().all()
        }


def _known(scenario: Any) -> Any:
    names = sorted({*vmas.scenarios, *vmas.mpe_scenarios, *vmas.debug_scenarios})
    if isinstance(scenario, str) and scenario not in names:
        raise ValueError(f"scenario must be one of {', '.join(names)}; got {scenario!r}")
    return scenario


def _converted(space: Any) -> Any:
    """The Gymnasium form of a space from the old `gym`, which VMAS uses."""
    if hasattr(space, "spaces"):
        return spaces.Dict({key: _converted(part) for key, part in space.spaces.items()})
    if hasattr(space, "nvec"):
        return spaces.MultiDiscrete(space.nvec)
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    return spaces.Box(space.low.astype(np.float32), space.high.astype(np.float32))
