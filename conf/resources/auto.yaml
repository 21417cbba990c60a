# Uses the cores that this process may use. runner/core/settings.py has the settings.
ray: false
