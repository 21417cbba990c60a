# One process, one env and no deadlines, so that breakpoints work.
workers: 0
envs_per_worker: 1
threads: 1
device: cpu
step_timeout: null
