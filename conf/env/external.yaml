# @package _global_
# A program in any language that speaks JSON lines; see docs/simulators.md.
# Further keys, added as +env.NAME=VALUE, reach it among the options of each reset.

env:
  _target_: runner.environments.external.External
  command: ??? # such as [java, Shop.java]

adapter:
  api: rllib
