# A scenario of the VMAS simulator (batched, in torch). Needs: pip install vmas
# Add a scenario's own options with a plus: +env.n_agents=3
_target_: runner.envs.vmas.Vmas
scenario: navigation  # or balance, transport, simple_spread, ...
max_steps: 100  # the episode is cut here
continuous_actions: true  # false: choose among a few fixed forces
device: cpu  # where the simulation runs, such as cuda
