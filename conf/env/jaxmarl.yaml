# An env of JaxMARL. Needs: pip install jaxmarl. Add its arguments as +env.NAME=VALUE.
_target_: runner.registries.jaxmarl
id: ??? # such as MPE_simple_spread_v3
