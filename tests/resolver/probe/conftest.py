import pytest


@pytest.fixture(autouse=True)
def short_search_for_the_end_of_the_data(monkeypatch):
    """An env that never comes round is otherwise played for thousands of episodes."""
    monkeypatch.setattr("runner.resolver.probe.stale.MOST_EPISODES", 220)
