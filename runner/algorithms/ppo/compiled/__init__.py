"""PPO's compiled backend: a whole update of a built-in MLP in one call, by Numba.

Shapes, for all files here. B rows make a microbatch, and every real number is a float32.

    a layer's input       [B, width]
    a network's outputs   [outputs, B], so that the loops of a loss run along rows and vectorise
    a weight              [inputs, outputs]
    parameters            one vector: each weight, then each bias, then the Gaussians' log_std
"""
