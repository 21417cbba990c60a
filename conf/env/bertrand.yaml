# Repeated price competition with logit demand (PettingZoo parallel).
_target_: runner.envs.bertrand.Bertrand
firms: 2  # one agent each
quality: 2.0  # of each firm's good
outside_good: 0.0  # the quality, less the price, of buying none of them
differentiation: 0.25  # near 0, the cheapest firm takes the whole market
cost: 1.0  # of one unit
min_price: 1.0
max_price: 2.2
periods: 50  # steps in an episode, which is then truncated
