# Anything in Gymnasium's registry. Add its arguments as +env.NAME=VALUE.
_target_: runner.registries.gymnasium
id: ??? # such as CartPole-v1; module:id imports the module first
