# Every setting, with its default. The groups below lay their options over these values.
defaults:
  - _self_
  - mapping: independent # before env, so that an env may choose its own default mapping
  - env: auction
  - wrappers: none
  - policy: ppo
  - model: mlp
  - resources: auto
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

name: null # a label for folders and legends
seed: 0 # fixes the whole run; every env copy and episode gets its own derived seed
objective: eval/episode/return # the tag whose value a job returns to a Hydra sweeper

env: {} # _target_ and its arguments
wrappers: {} # NAME: {_target_: ..., options}, innermost first

policy:
  lr: auto # a number is Adam's learning rate; auto trains the MLP with SOAP
  critic_lr_factor: auto # the critic's rate over the actor's; auto is 1 with SOAP, 3 with Adam
  anneal: true # lower the rate, and an entropy weight that is auto, linearly to zero
  epochs: auto # passes over each batch
  minibatches: auto # gradient steps in each pass
  gamma: 0.99 # discount per decision of the agent
  lam: auto # GAE's mix: 0 is one-step TD, 1 the full return
  clip: 0.2 # change of probability ratio past which the objective stops improving
  entropy: auto # weight of the entropy bonus: a number, or a schedule [[step, value], ...]
  max_grad_norm: 0.5 # the actor's and the critic's gradients are each clipped to this length
  target_kl: null # end the actor's update once it has moved this far; null is off
  critic: local # local sees the agent's observation; central also sees the whole env
  team_reward: false # learn from the sum of all agents' rewards; the logs keep each one's own
  pull: 0 # towards a running average of the policy, which damps circling in games; see policy=nash
  train: true # false freezes the weights and the observation statistics
  load: null # start from this run's folder, or from one checkpoint file in it
  load_policy: null # the policy's id in that run, if it differs
  trust: false # let that run import the code of its network, though it is not your own
  script: null # play `random`, or a function module.name, instead of a network
  imitate: null # such a function to copy first, before PPO takes over
  imitate_steps: auto # of that copying; auto is a tenth of the run, and 4 to 50 batches
  script_args: {} # further arguments of either function
  revision: 2 # of the algorithm; a stored run keeps its own, and 1 is the first release's

model:
  kind: mlp # mlp, gru, lstm or cnn
  _target_: null # your own network instead; further keys here go to its constructor
  hidden: [64, 64] # widths of the fully connected layers
  activation: tanh # tanh, relu or elu
  memory: 64 # width of the gru or lstm that follows those layers
  chunk: 16 # decisions over which a memory is learned through time
  channels: [16, 32, 32] # of the cnn's convolutions
  distribution: beta # for bounded actions beta or gaussian; or {_target_: your own}
  agent_id: false # tell a shared policy which agent it is
  attention: false # let each item of a list read the others; it costs the square of the length
  centre_constants: false # give your own network 0 for an input that never varies, as ours get

policies: {} # ID: {policy settings, model: {model settings}} for one policy

mapping:
  kind: independent # set by the mapping group
  rules: {} # rules: POLICY: GLOB or [GLOB, ...]; the first match wins
  pool: [] # random: the policy ids to draw from, for each agent and episode
  function: null # custom: module.name, called as fn(agent_id[, episode[, worker]])
  versions: 8 # self_play: past versions that the pool holds
  every: 20000 # self_play: steps between additions to the pool
  against_self: 0.5 # self_play: share of episodes in which the learner takes every seat
  seat: null # self_play: keep the learner in this agent's seat; null takes each in turn
  deviator: null # this agent gets a policy of its own, <agent>_deviator; `exploit` sets it

resources:
  workers: null # processes that play the env; 0 plays in the main one; null chooses
  envs_per_worker: null # env copies in each; null chooses
  threads: null # for the update; null takes the usable cores, or OMP_NUM_THREADS
  device: auto # auto, cpu, cuda or mps; auto leaves small networks on the CPU
  backend: auto # of the update: compiled, torch, or auto for compiled wherever it can be used
  step_timeout: 60 # seconds that one call of the env may take; null waits for ever
  restarts: 3 # how often a run replaces a worker that died
  skip_episodes: 0 # how many episodes a run may give up at an error of the env, instead of ending
  ray: false # run the workers on Ray
  address: null # of a Ray cluster; null starts a local instance

train:
  total_steps: null # env steps over all copies; null is 300,000, or no limit if `stop` sets one
  batch_size: auto # env steps between updates, over all copies; auto is 256 to 2,048, by the budget
  stop: # the first limit that is reached ends the run
    episodes: null
    iterations: null
    seconds: null
    metric: null # a tag, such as episode/return, with at_least or at_most
    at_least: null
    at_most: null
  scenarios: [] # dicts for reset(options=...), of which each episode draws one; or their file

eval:
  episodes: 100
  greedy: false # take the most likely action instead of sampling
  every: null # steps between evaluations during training; a final one always runs
  max_steps: null # cut episodes here; null follows the env's own length, as docs/runs.md says
  opponent: past # self_play: past, learner, random, or an id under `policies`
  gif: false # a GIF in TensorBoard with each evaluation; `evaluate` makes one unless you type false
  trace: 1 # episodes that the `evaluate` command also writes step by step
  scenarios: null # each is played equally often; null takes those of training
  scenario_seed: 0 # with scenarios, evaluation's episodes follow this in place of `seed`
  env: {} # the env's arguments that differ in evaluation
  force: null # {agent: ID, step: N, action: A} replaces one move in every episode

checkpoint:
  every: 100000 # steps; null writes only at the end, on Ctrl-C and on a fault
  seconds: 300 # also write one after this long, unless `every` is null
  keep: 3 # how many of the latest to keep
  # best.pt earned this tag's highest value; -TAG for lowest; null for none. In a contest,
  # episode/return ranks nothing, and best.pt holds the latest weights.
  best: episode/return

check:
  strict: false # repairs and warnings become faults
  allow: [] # codes of refusals to overrule on purpose; summary.json and reports then say so
  steps: 300 # random steps that the resolver plays before training

adapter:
  # auto, or parallel, aec, rllib, gymnasium, per_agent, pymarl, rlcard, openspiel, batched,
  # gym_vector or jaxmarl
  api: auto
  construction_seed: null # seed the global generators with this before building each copy
  max_episode_steps: null # truncate episodes here
  seed_generators: false # seed the random generators that the env holds before each reset
  rebuild: false # build the env anew for each episode, so that nothing is left over
  skip_wrappers: [] # class names of wrappers to take off the env, with any clipping around them
  module_values: [] # "module.NAME = value", assigned once the env's files are imported
  on_exit: null # terminate or pause: what it means if an agent leaves env.agents with no flag
  mask_key: action_mask # the key of observations or infos, or the env's method, that gives the mask
  mask_form: flags # a flag for each action, or the indices of the legal ones
  plain_actions: auto # true: ints, in lists; false: NumPy's, in tuples; auto: false if true fails
  one_hot: false # send discrete actions as one-hot vectors
  infer_observations: false # from what the env returns, whatever space it declares
  actions: null # if the env declares none: their count, or [[low, high], ...] for real numbers
  pick: null # the observation's list whose items a Discrete action chooses among; a.b if nested
  fixed_before: 0 # with pick: how many actions, such as `wait`, come before the first item's
  fixed_after: 0 # and how many are the last of the action space

# NAME: {info: KEY or attribute: a.dotted.path, reduce: auto, last, sum, mean, min or max, by: agent}
metrics: {}
constraints: {} # METRIC: {at_most: X, at_least: Y}, bounds on the mean of env/METRIC
schedules: {} # an env attribute's dotted path: [[step, value], ...], linear in between

hydra:
  output_subdir: null # Hydra would write over an earlier run's files before we can refuse
  run:
    dir: "" # empty is outputs/<env>/<time>
  sweep:
    dir: "" # empty is outputs/<env>/<time>_sweep
    subdir: "" # empty names each job after what varies
  job:
    chdir: false
  help:
    app_name: marl-runner
    template: |
      marl-runner trains multi-agent PPO on your env and shows it in TensorBoard.

      Commands
        python -m runner [train] OVERRIDES...    compose, resolve, train, evaluate; -m sweeps
        python -m runner check OVERRIDES...      resolve only: print the plan, or every fault
        python -m runner replay RUN              the episode that failed, in one process
        python -m runner resume RUN [OVERRIDES]  continue a run or a sweep, in the same folder
        python -m runner evaluate RUN|SWEEP [name=NAME] [checkpoint=best] [-m] [OVERRIDES]
        python -m runner explain RUN|SWEEP [OVERRIDES]   pictures of what was learned
        python -m runner exploit RUN|SWEEP [OVERRIDES]   what each agent gains by deviating alone
        python -m runner crossplay DIR... [OVERRIDES]    every run's policies with every other's
        python -m runner tune OVERRIDES...       search for settings, then confirm them
        python -m runner export RUN [checkpoint=best] [eval.greedy=true] [trust=true]
        python -m runner report DIR... [OPTIONS] compare runs; see report --help

      Groups, chosen as GROUP=OPTION
      $APP_CONFIG_GROUPS
      Examples
        python -m runner env=auction policy=ppo
        python -m runner env=custom env._target_=my_env.py:MyEnv +env.size=3 mapping=shared
        python -m runner -m env=auction seed=0,1,2 policy.lr=0.001,0.0003

      --cfg job prints every setting's value, and --hydra-help lists Hydra's own flags.
