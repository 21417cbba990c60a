"""The learners, a folder for each: batches in, better weights out."""
