"""What a task costs on a remote worker: `python -m benchmarks.remote`, with `temporal` on PATH."""

import json
import os
from statistics import median

from benchmarks.fixtures import AGENTFLOW, fixture
from benchmarks.work import coding
from tests.support.model_server import ModelServer, by_task
from tests.temporal.cluster import Cluster, Temporal

TASKS, CALLS = 10, 10
JOBS = [coding(f"t{number}", CALLS) for number in range(TASKS)]


def task_seconds(bench, model, *options):
    """The median from a task's start to its merge, with one task at a time."""
    flow = bench.home / "flow.yaml"
    flow.write_text(json.dumps({"tasks": [job.task for job in JOBS]}))
    bench.env |= model.env
    ran = bench.measure(AGENTFLOW, "run", flow, "-n", 1, "--check", "true", "--json", *options)
    report = json.loads(ran.stdout)
    bench.require_tree(report["branch"], JOBS)
    return median(task["seconds"] for task in report["tasks"])


def main():
    before = os.getloadavg()[0]
    script = by_task({job.task["id"]: job.replies for job in JOBS})
    with fixture() as bench, ModelServer(script) as model:
        local = task_seconds(bench, model)
        server = Temporal(bench.home)
        with Cluster(server, bench.home) as cluster:
            server.start()
            cluster.callback(server.kill)
            cluster.start_worker("one", "two", env=model.env)
            remote = task_seconds(bench, model, *cluster.options)
    print(f"A task of {CALLS} calls: {local:.2f} s locally, {remote:.2f} s on a remote worker.")
    print(f"Load on {os.cpu_count()} cores: {before:.1f} before, {os.getloadavg()[0]:.1f} after.")


if __name__ == "__main__":
    main()
