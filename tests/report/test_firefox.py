"""Each kind of page in Firefox, driven over WebDriver BiDi on the loopback interface."""

import asyncio
import json
import re
import subprocess

import aiohttp
import pytest
from report import support
from sklearn.metrics import roc_auc_score

from rocwise.report.html import render_summary_page
from rocwise.report.tables import Summary

OFFLINE_PREFERENCES = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.proxy.type": 0,
}

INSPECTION_SCRIPT = """(async () => {
  while (document.querySelector("#selection:not([data-positive])"))
    await new Promise((resolve) => setTimeout(resolve));
  document.getElementById("swap")?.click();
  return JSON.stringify({
    hasScript: document.body.classList.contains("has-script"),
    hasStyle: getComputedStyle(document.body).maxWidth !== "none",
    lead: document.querySelector("#selection .lead")?.innerText,
    curveWidth: document.querySelector('.roc [data-slot="primary"]')?.getBoundingClientRect().width,
    chartHeight: document.querySelector(".gallery .plot").getBoundingClientRect().height,
    fragment: location.hash,
  });
})()"""


@pytest.fixture
def firefox_url(tmp_path):
    """The WebSocket URL of a headless Firefox without DNS."""
    executable, profile = support.find_executable("firefox-esr", "firefox"), tmp_path / "profile"
    profile.mkdir()
    lines = (
        f'user_pref("{name}", {json.dumps(value)});\n'
        for name, value in OFFLINE_PREFERENCES.items()
    )
    (profile / "user.js").write_text("".join(lines))
    command = [executable, "--headless", "--no-remote", "--profile", profile]
    with subprocess.Popen(
        [*command, "--remote-debugging-port", "0"], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            matches = (re.search(r"ws://127\.0\.0\.1:\d+", line) for line in process.stderr)
            yield next(filter(None, matches))[0]
        finally:
            process.terminate()


async def inspect_pages(firefox_url, page_urls):
    """Return the result of INSPECTION_SCRIPT on each of `page_urls`, and all console messages."""
    results, messages = [], []
    async with (
        aiohttp.ClientSession() as client,
        client.ws_connect(f"{firefox_url}/session") as socket,
    ):

        async def send_command(method, **params):
            await socket.send_json({"id": 1, "method": method, "params": params})
            while (reply := await socket.receive_json(timeout=120))["type"] == "event":
                messages.append(reply["params"]["text"])
            assert reply["type"] == "success", reply
            return reply["result"]

        await send_command("session.new", capabilities={})
        tab = (await send_command("browsingContext.create", type="tab"))["context"]
        await send_command("session.subscribe", events=["log.entryAdded"], contexts=[tab])
        for url in page_urls:
            await send_command("browsingContext.navigate", context=tab, url=url, wait="complete")
            response = await send_command(
                "script.evaluate",
                expression=INSPECTION_SCRIPT,
                target={"context": tab},
                awaitPromise=True,
            )
            results.append(json.loads(response["result"]["value"]))
    return results, messages


def test_each_page_works_in_firefox(firefox_url, tmp_path):
    (labels, base_scores), (_, new_scores) = (support.make_scores(300, 3, seed) for seed in (0, 1))
    model_scores = base_scores, new_scores
    base, new = (support.evaluate_scores(labels, scores, "abc") for scores in model_scores)
    comparison = support.compare_predictions(base.predictions, new.predictions)
    pages = {
        "evaluation.html": base.render_page(),
        "comparison.html": comparison.render_page(),
        "summary.html": render_summary_page("Gate", Summary("No verdict."), trend=support.TREND),
    }
    for name, html in pages.items():
        (tmp_path / name).write_text(html, encoding="utf-8")
    urls = [f"{(tmp_path / name).as_uri()}#positive=a&negative=b" for name in pages]
    results, messages = asyncio.run(inspect_pages(firefox_url, urls))

    assert messages == []
    for result in results:
        assert result["hasScript"] and result["hasStyle"] and result["chartHeight"] > 60, result
    rows = labels < 2
    base_auc, new_auc = (roc_auc_score(labels[rows] == 1, s[rows, 1]) for s in model_scores)
    expected_values = f"{base_auc:.4f}", f"{new_auc - base_auc:+.4f}"
    for result, expected in zip(results[:2], expected_values, strict=True):
        assert result["lead"].startswith(f"b vs a: {expected}")
        assert result["fragment"] == "#positive=b&negative=a"
        assert result["curveWidth"] > 100
