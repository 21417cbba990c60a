"""The optimisers that learners share. They step all policies of a stack at once."""
