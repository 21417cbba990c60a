# A game of OpenSpiel. Needs: pip install open-spiel. Add its parameters as +env.NAME=VALUE.
_target_: runner.registries.openspiel
id: ??? # such as kuhn_poker or tic_tac_toe
