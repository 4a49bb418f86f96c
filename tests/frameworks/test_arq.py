import os


def test_arq(urls, start_app, run_app, journal_holds):
    """arq needs an older redis-py, so it has a Python of its own."""
    python = os.environ["ARQ_PYTHON"]
    for url in urls[1:]:
        start_app(url, python, "-m", "arq", "arq_app.Worker")
    run_app(urls[0], python, "arq_app.py")
    journal_holds([f"{number}+1" for number in range(20)] + ["4+4"])
