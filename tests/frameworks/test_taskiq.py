import pytest


@pytest.mark.parametrize("kind", ["lists", "streams"])
async def test_taskiq(kind, urls, import_app, start_app):
    broker = getattr(import_app("taskiq_app", urls[0]), kind)
    await broker.startup()
    for url in urls[1:]:
        start_app(url, "taskiq", "worker", f"taskiq_app:{kind}", "--workers", "1")
    add = broker.find_task("add")

    tasks = [await add.kiq(number, 1) for number in range(50)]
    assert [(await task.wait_result()).return_value for task in tasks] == list(range(1, 51))
    failed = await add.kiq(1, "text")
    assert isinstance((await failed.wait_result()).error, TypeError)
    await broker.shutdown()
