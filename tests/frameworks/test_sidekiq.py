from conftest import PATIENCE


def test_sidekiq(urls, start_app, run_app, journal_holds):
    workers = [start_app(url, "sidekiq", "--require", "./sidekiq_app.rb") for url in urls[1:]]
    run_app(urls[0], "ruby", "sidekiq_app.rb")
    journal_holds([*map(str, range(50)), "later"])
    for worker in workers:
        worker.terminate()
    assert [worker.wait(PATIENCE) for worker in workers] == [0, 0]
