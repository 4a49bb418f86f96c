import os


def note(line):
    with open(os.environ["JOURNAL"], "a") as journal:
        journal.write(f"{line}\n")
