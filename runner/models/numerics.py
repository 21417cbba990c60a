"""The constants that policies share in torch, in NumPy and in the compiled update."""

MOST_DEVIATIONS = 10.0  # a normalised feature is clipped here
ILLEGAL = -1e30  # a masked logit; -inf would add 0 * -inf = NaN to the entropy
EDGE = 1e-6  # a Beta's sample stays this far inside (0, 1), where its log-density is finite

# For x >= 1, these are nearly polynomials in 1 / x. Their coefficients, from the first power up,
# were fitted at Chebyshev's points, and are right to 1e-5.
# Log-gamma, less Stirling's formula:
LOG_GAMMA = (
    0.0833332688,
    4.69257384e-6,
    -0.00282959384,
    0.000189991129,
    0.000580916414,
    -0.000217868248,
)
# Digamma, less log x:
DIGAMMA = (
    -0.500000417,
    -0.0833011344,
    -0.000403908372,
    0.010293996,
    -0.00452331826,
    0.000719044066,
)
TRIGAMMA = (1.00000262, 0.499816209, 0.168692216, -0.00738857035, -0.0252491664, 0.00906323083)
