# Make-to-order plants that reject a demand or quote a lead time for it (PettingZoo parallel).
_target_: runner.envs.plant.Plant
plants: 3  # one agent each
days: 50  # steps in an episode
demand_rate: 0.7  # chance that a plant gets a new demand, of 1 to 5 units, on a day
capacity: 2  # units that a plant can make in a day
yard_size: 10  # units that it can store, at least 5; a full yard stops production
late_cost: 0.5  # for each order and day past the quoted date
storage_cost: 0.02  # for each unit and night in the yard
