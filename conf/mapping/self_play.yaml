# The policy learner takes each seat in turn, against itself and its past versions.
kind: self_play
