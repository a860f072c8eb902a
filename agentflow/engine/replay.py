"""Carries out a drop or a rebase: it merges the commits again, in their order.

A commit that conflicts or breaks a test goes back to the worker that wrote it. The later ones wait
for that, since they may build on it.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

from agentflow.core import events as ev
from agentflow.core.errors import InputError
from agentflow.core.executor import TaskResult
from agentflow.core.outcomes import Outcome, Rejection
from agentflow.core.plan import Task
from agentflow.core.reopening import Reopening, Rewrite
from agentflow.core.task_groups import in_background
from agentflow.core.text import headline, listing
from agentflow.core.threads import in_thread
from agentflow.engine.context import RunContext
from agentflow.engine.merge_queue import MergeQueue
from agentflow.engine.scheduler import Scheduler
from agentflow.engine.stacking import Replayed, Submission
from agentflow.git.commits import Commit, read_commits
from agentflow.git.stale_verdicts import open_runs
from agentflow.planner.plan_parser import free_id
from agentflow.prompts import render
from agentflow.store.checkpoints import CheckpointFile


@dataclass(frozen=True)
class Replayer:
    context: RunContext
    queue: MergeQueue
    scheduler: Scheduler
    rewrite: Rewrite  # The run's state keeps it up to date.

    async def run(self) -> bool:
        """Return whether all has merged. If a worker fails, the rest waits for the user."""
        rewrite = self.rewrite
        while rewrite.waiting or rewrite.repairing:
            if not rewrite.repairing:
                await self._merge_until_refused()
                continue
            await self.scheduler.run()
            if rewrite.repairing:
                self.scheduler.skip_rest(None, "not_replayed")
                return False
        self.context.emit(ev.RewriteFinished())
        return True

    async def _merge_until_refused(self) -> None:
        waiting, candidates = self.rewrite.waiting, self.queue.candidates
        commits = await in_thread(read_commits, self.queue.repo, [one.commit for one in waiting])
        submissions: list[Submission] = []
        async with in_background(self.queue.serve()):
            for commit, replay in zip(commits, waiting, strict=True):
                task, result = await in_thread(self._as_work, commit, replay.task)
                after = submissions[-1] if submissions else None
                replayed = Replayed(after, adjacent=bool(self.rewrite.dropped))
                submissions.append(Submission(task, result, commit, replayed))
                candidates.submit(submissions[-1])
            for commit, replay, submission in zip(commits, waiting, submissions, strict=True):
                if isinstance(merged := await submission.merged, Rejection):
                    self._hand_to_worker(commit, replay.task, merged)
                    break
                self.context.emit(ev.CommitReplayed(task=replay.task, tip=merged))
            for submission in submissions:
                submission.merged.cancel()
                candidates.release(submission.task.id)

    def _as_work(self, commit: Commit, name: str | None) -> tuple[Task, TaskResult]:
        state, parent = self.context.state, commit.parents[0]
        task = state.tasks[name].task if name else Task(id=commit.id[:10], goal=commit.text)
        reasons = {test.reason for test in state.changed_tests.values() if test.task == task.id}
        why = " ".join(sorted(reasons)) or render("reopen.accepted_before")
        changed = self.queue.repo.changed_files(parent, commit.id)
        return task, TaskResult(Outcome("", tests_changed=why), commit.id, changed, 0, base=parent)

    def _hand_to_worker(self, commit: Commit, name: str | None, rejection: Rejection) -> None:
        state, dropped = self.context.state, self.rewrite.dropped
        why = render("reopen.dropped" if dropped else "reopen.rebased", tasks=listing(dropped))
        evidence = f"{why}\n\n{rejection.evidence}".strip()
        adopted = None if name else self._adopt(commit)
        task = adopted or state.tasks[str(name)].task
        branch = None if adopted else state.tasks[task.id].branch
        reopening = Reopening(
            task=task.id,
            rejection=replace(rejection, evidence=evidence, after_merge=True),
            commit=commit.id,
            base=commit.parents[0],
            attempt=state.start.attempt_of(branch) if branch else task.id,
            original=commit.id,
        )
        self.context.emit(ev.ReplayRefused(task=task.id, reopening=reopening, adopted=adopted))

    def _adopt(self, commit: Commit) -> Task:
        """A task for a commit of the user's, or of an earlier run, whose conversation it gets."""
        context, config = self.context, self.context.config
        run, name = commit.made_by or ("", "commit")
        taken = {name.lower() for name in context.state.tasks}
        new_id = free_id(name, context.state.tasks) if name.lower() in taken else name
        with suppress(InputError, KeyError):  # That run may have been deleted.
            if run and (earlier := open_runs(config.paths, config.environ).find(run)):
                old = earlier.state().tasks[name]
                key = earlier.start().attempt_of(old.branch or "")
                checkpoint = CheckpointFile(context.journal.run.folder, new_id, config.secrets)
                checkpoint.copy_from(CheckpointFile(earlier.folder, key, config.secrets))
                agent = old.task.agent if old.task.agent in context.settings.agents else None
                return Task(id=new_id, goal=old.task.goal, files=old.task.files, agent=agent)
        goal = render("reopen.adopted", subject=headline(commit.text, 200))
        return Task(id=free_id("commit", context.state.tasks), goal=goal)
