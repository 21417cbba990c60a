# A sealed-bid auction of identical units (PettingZoo parallel, with a batched form).
_target_: runner.envs.auction.Auction
bidders: null  # how many bid; null means one for each of the values
values: [5, 10, 15, 12, 7]  # what a unit is worth to each bidder; cut or repeated to fit bidders
units: 3  # for sale in each round; a bidder wins at most one
rounds: 1  # in an episode
reserve: 0.0  # lower bids cannot win
pricing: pay_as_bid  # or uniform: every winner pays the highest losing bid
private_values: false  # true: draw the values each episode, and show each bidder its own
max_value: 1.0  # private values are uniform between 0 and this, which is also the highest bid
