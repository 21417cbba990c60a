# Anything in PettingZoo's registry. Add its arguments as +env.NAME=VALUE.
_target_: runner.registries.pettingzoo
id: ??? # such as classic/tictactoe-v3; module:id imports the module first
api: auto # parallel or aec; auto prefers parallel
