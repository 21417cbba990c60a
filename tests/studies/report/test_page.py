import base64
import shutil
from xml.etree import ElementTree

import pytest

NAME = "_<b>bold</b> & $x^2$ 日本"
METRIC = 'env/"><i>cost</i>'


@pytest.mark.slow
def test_the_page_in_a_browser(make_run, report, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    for seed in range(3):
        make_run(f"a{seed}", seed, {"episode/return": 11 + seed, METRIC: 1}, name=NAME)
        make_run(f"b{seed}", 5 + seed, 1 + seed, curve={}, name="random")
    make_run("c", 3, name=NAME, status="failed")
    report("--baseline", "random")
    alone = tmp_path / "mailed" / "report.html"
    alone.parent.mkdir()
    shutil.move(tmp_path / "report.html", alone)

    requests, errors = [], []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        page = browser.new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(alone.as_uri())

        cells = page.locator(".figures tr").nth(1).locator("td").all_inner_texts()
        label = f"{NAME} (runs left out: 1)"
        assert cells == [label, "3", "12.0", "[9.5, 14.5]", "+10.0", "[+7.7, +12.3]", "higher"]
        assert page.get_by_role("heading", name=METRIC).is_visible()
        assert page.get_by_text("failed: why").is_visible()
        assert page.locator("b, i, script").count() == 0
        decoded = page.eval_on_selector_all("img", "all => all.map(i => i.naturalWidth > 0)")
        assert decoded == [True] * 4
        curves = page.get_by_alt_text("episode/return: learning curves").get_attribute("src")
        browser.close()

    assert [url for url in requests if not url.startswith("data:")] == [alone.as_uri()]
    assert errors == []
    svg = base64.b64decode(curves.partition(",")[2])
    assert {NAME, "random"} <= set(ElementTree.fromstring(svg).itertext())
