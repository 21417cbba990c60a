# Uses the cores that this process may use. conf/config.yaml has the settings.
ray: false
