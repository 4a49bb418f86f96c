"""The status page in headless Chromium."""

import re
import shutil
import socket

import pytest
import redis
from conftest import PATIENCE, wait_until
from playwright.sync_api import expect, sync_playwright

MARKUP = '<img src=x onerror="window.injected=1"><script>window.injected=1</script> &amp;'
PASSWORD = "status page"


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE * 1000)
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--no-proxy-server"])


@pytest.fixture
def nodes(start_cluster):
    return start_cluster(flags=["--password", PASSWORD])


@pytest.fixture
def page(browser, nodes):
    """The first node's page. No script may fail, break the policy or reach another host."""
    credentials = {"username": "default", "password": PASSWORD}
    with browser.new_context(http_credentials=credentials) as context:
        page = context.new_page()
        errors, requests = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: line.type == "error" and errors.append(line.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(nodes[0].http_url)
        yield page
        assert errors == []
        assert all(url.startswith(nodes[0].http_url) for url in requests)


def client(node):
    return redis.Redis(node.host, node.resp_port, password=PASSWORD)


def test_it_shows_three_nodes_and_then_the_loss_of_one(page, nodes):
    expect(page.locator("#health")).to_have_text("3 of 3 nodes up")
    addresses = sorted(node.peer for node in nodes)
    expect(page.locator("#nodes td:first-child")).to_have_text(addresses)
    expect(page.locator("#nodes .leader")).to_have_count(1)
    expect(page.locator("#mesh line.good")).to_have_count(6)

    nodes[2].kill()
    expect(page.locator("#health")).to_have_text("2 of 3 nodes up")
    expect(page.locator("#nodes tr", has_text=nodes[2].peer)).to_contain_text("unreachable")
    expect(page.locator("#mesh line.good")).to_have_count(2)


def test_markup_in_names_and_payloads_stays_text(page, nodes):
    with client(nodes[1]).pubsub() as subscription:
        subscription.subscribe(MARKUP)
        channel = page.locator("#channels button")
        expect(channel).to_have_text(MARKUP)
        channel.click()
        expect(page.locator("#tail-state")).to_have_text("listening")
        client(nodes[2]).publish(MARKUP, MARKUP)
        expect(page.locator("#messages .channel")).to_have_text([MARKUP])
        expect(page.locator("#messages .payload")).to_have_text([MARKUP])
    assert page.locator("main img, main script").count() == 0
    assert page.evaluate("window.injected") is None


def test_traffic_shows_in_the_graphs_the_tail_and_the_slowest_subscribers(page, nodes):
    page.get_by_label("Channel or pattern").fill("bulk.*")
    page.get_by_role("button", name="Listen").click()
    expect(page.locator("#tail-state")).to_have_text("listening")
    with socket.create_connection((nodes[1].host, nodes[1].resp_port)) as never_reads:
        never_reads.sendall(f'AUTH "{PASSWORD}"\r\nSUBSCRIBE bulk.1\r\n'.encode())
        publisher = client(nodes[2])
        wait_until("the subscriber", lambda: publisher.pubsub_numsub("bulk.1")[0][1])
        for _ in range(20):
            publisher.publish("bulk.1", b"x" * 1_000_000)
        expect(page.locator("#messages .payload").first).to_contain_text("1 MB in all")
        expect(page.locator("#slowest")).to_contain_text(f":{never_reads.getsockname()[1]}")

    def rate_shows():
        publisher.publish("other", "x")
        return re.match("[1-9]", page.locator("#published b").inner_text())

    wait_until("a rate", rate_shows)
    expect(page.locator("#published polygon")).to_have_count(3)

    page.get_by_role("button", name="Stop").click()
    wait_until("the tail to unsubscribe", lambda: publisher.pubsub_numpat() == 0)


def test_it_shows_streams_with_their_groups(page, nodes):
    writer = client(nodes[1])
    for _ in range(3):
        writer.xadd(MARKUP, {"a": "b"})
    writer.xgroup_create(MARKUP, MARKUP, id=0)
    writer.xreadgroup(MARKUP, "worker", {MARKUP: ">"}, count=1)
    cells = [MARKUP, MARKUP, "3", "0 B", "2", "1", re.compile(r"\d+ s"), "1"]
    expect(page.locator("#streams td")).to_have_text(cells)
    assert page.locator("main img, main script").count() == 0
