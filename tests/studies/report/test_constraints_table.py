def test_each_groups_constraints_get_a_verdict_in_the_terminal_the_page_and_latex(
    make_run, report, tmp_path
):
    means = {0.3: [0.1, 0.2, 0.33], 0.2: [0.19, 0.21, 0.23], 0.1: [0.2, 0.21, 0.22]}
    for bound, values in means.items():
        for seed, late in enumerate(values):
            constraints = {"late": {"at_most": bound}, "a_b": {"at_least": 1, "at_most": None}}
            final = {"episode/return": bound, "env/late": late}
            make_run(f"{bound}_{seed}", seed, final, constraints=constraints)
    lines = [" ".join(line.split()) for line in report().splitlines()]
    assert [line.partition("late <= ")[2] for line in lines if "late <= " in line] == [
        "0.1 0 of 3 0.210 [0.185, 0.235] not kept",
        "0.2 1 of 3 0.210 [0.160, 0.260] missed within noise",
        "0.3 2 of 3 0.21 [-0.08, 0.50] kept",
    ]
    assert sum(line.endswith("a_b >= 1 0 of 0 never logged") for line in lines) == 3
    assert "late &lt;= 0.3" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert r"a\_b \textgreater{}= 1" in (tmp_path / "report.tex").read_text(encoding="utf-8")
