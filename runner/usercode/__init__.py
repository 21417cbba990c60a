"""Finding, calling and blaming the code that users bring."""
