# A policy for each kind: freight_0 and freight_1 play the policy freight.
kind: by_prefix
