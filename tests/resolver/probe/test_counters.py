import support
import team_envs


def test_a_counter_is_noticed_though_the_probe_resets_in_mid_episode():
    (note,) = support.plan(team_envs.Counting, "check.steps=46").findings
    assert "+metrics.made.reduce=last" in note.help


def test_a_counter_that_reset_forgets_is_warned_of():
    assert "stale-reset" in [
        finding.code for finding in support.plan(team_envs.CountingOn).findings
    ]
