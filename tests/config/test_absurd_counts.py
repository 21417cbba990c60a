import pytest
from support import settings

from runner.core.findings import Fault


@pytest.mark.parametrize(
    ("key", "most"),
    [
        ("mapping.versions", 1000),
        ("eval.episodes", 10_000_000),
        ("check.steps", 10_000_000),
        ("policy.epochs", 10_000),
        ("resources.workers", 10_000),
    ],
)
def test_a_count_that_could_never_be_reached_is_refused_with_its_limit(key, most):
    with pytest.raises(Fault, match=f"(?s){key}.* and {most:,}"):
        settings(None, f"{key}=1e12")
