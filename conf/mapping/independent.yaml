# A policy for each agent, named after it.
kind: independent
