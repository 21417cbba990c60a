# The groups, whose options are laid over the defaults. runner/core/settings.py declares every
# setting with its default and meaning, and `--cfg job` prints their values.
defaults:
  - _self_
  - mapping: independent # before env, so that an env may choose its own default mapping
  - env: auction
  - wrappers: none
  - policy: ppo
  - model: mlp
  - resources: auto
  - loggers: tensorboard
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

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
      marl-runner trains multi-agent policies on your env and shows it in TensorBoard.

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
        python -m runner list [DIR] [KEY=VALUE]  the runs, their state and their result
        python -m runner pack RUN|SWEEP --out FILE.zip   with your code and data, to hand on
        python -m runner serve RUN               answer observations with actions, as JSON lines
      In place of RUN, `last` is the newest run.

      Groups, chosen as GROUP=OPTION
      $APP_CONFIG_GROUPS
      Examples
        python -m runner env=auction policy=ppo
        python -m runner env=custom env._target_=my_env.py:MyEnv +env.size=3 mapping=shared
        python -m runner -m env=auction seed=0,1,2 policy.lr=0.001,0.0003

      --cfg job prints every setting's value, and --hydra-help lists Hydra's own flags.
