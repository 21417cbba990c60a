# mapping=random "mapping.pool=[red,blue]" draws a policy for each agent and episode.
kind: random
