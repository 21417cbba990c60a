# Each agent's critic sees that agent's observation. conf/config.yaml has the settings.
critic: local
