"""Files: YAML as people save it, and the run folder."""
