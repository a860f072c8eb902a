"""Runs that exist only as a journal."""

from agentflow.core import events as ev
from agentflow.store.codec import FORMAT, encode


def ended_run(runs, events=(), goal="A goal."):
    run = runs.create()
    start = ev.RunStarted(
        format=FORMAT,
        run=run.id,
        goal=goal,
        folder="/",
        base=None,
        branch=None,
        model=None,
        workers=1,
    )
    with run.journal_file.open("w") as journal:
        for seq, event in enumerate([start, *events], 1):
            event.seq = seq
            journal.write(encode(event) + "\n")
    return run
