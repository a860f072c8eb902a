"""Pushes a run's branch, opens or updates its pull request, and answers the reviewers."""

from dataclasses import dataclass
from functools import cache

from agentflow.core import events as ev
from agentflow.core.commands import TakeIn
from agentflow.core.errors import AgentflowError, InputError
from agentflow.core.pull_requests import DraftReason
from agentflow.core.report import Report, base_and_branch
from agentflow.core.state import RunState
from agentflow.engine.pull_request.remote import RemoteState
from agentflow.engine.pull_request.remote_branch import RemoteBranch
from agentflow.engine.reopen.ended_run import require_no_rewrite
from agentflow.forges.base import PullRequest
from agentflow.forges.description import NOT_VERIFIED, Description, answer_to, postable
from agentflow.forges.requests import REPLY_MARKER
from agentflow.forges.template import fill, read_template, refill
from agentflow.git.commits import Commit, list_commits
from agentflow.git.remotes import fetch_branch, push_branch
from agentflow.git.repository import Repository
from agentflow.store.journal import Journal


@dataclass(frozen=True)
class Publisher:
    """The run's lock must be held."""

    repo: Repository
    remote: RemoteState
    journal: Journal
    report: Report

    def publish(self, *, draft: bool) -> str | TakeIn:
        """The address, or else the command that must be carried out first."""
        repo, hosting, state = self.repo, self.remote.hosting, self.journal.state
        require_no_rewrite(state)
        _, own = base_and_branch(self.report)
        tip = repo.require_tip(own)
        pull = self.remote.open_pull_request(repo, tip, own if state.start.own_branch else None)
        branch = pull.branch if pull else own
        is_ours = bool(pull)
        # The forge allows one open pull request for each branch, whoever opened it.
        pull = pull or self.remote.find_pull_request(branch)
        base, target = self._base(pull, branch)
        if not (commits := list_commits(repo, tip, target)) and not pull:
            cause = f"Run {state.start.run} has no change that {base} lacks."
            raise InputError(cause, code="nothing_to_propose")
        theirs = fetch_branch(repo, hosting.push_remote, branch, push=True)
        if theirs and (take_in := self._take_in(theirs, tip, target, is_ours=is_ours)):
            return take_in
        runs, project = self._runs(commits, pull), hosting.forge.project
        description = Description(runs, self.report, commits, project, repo.secrets)
        reason: DraftReason | None = None if description.verified else "unverified"
        reason = "asked" if draft else reason
        updated, title = bool(pull), description.title
        # Commits that are not verified must never stand under a text that says they are.
        if is_written := bool(pull and not description.verified):
            pull, reason = self._write(pull, description, reason, branch, base, target)
        if theirs != tip:
            push_branch(repo, hosting.push_remote, branch, tip, lease=theirs)
            self.journal.emit(ev.BranchPushed(commit=tip))
        if not (pull and is_written):
            pull, reason = self._write(pull, description, reason, branch, base, target)
        self.journal.emit(
            ev.PullRequestOpened(
                address=pull.address, updated=updated, commit=tip, title=title, draft=reason
            )
        )
        self._answer(pull, commits)
        return pull.address

    def _base(self, pull: PullRequest | None, branch: str) -> tuple[str, str]:
        """The branch that the pull request goes into, and its tip."""
        hosting = self.remote.hosting
        names = [pull.base] if pull else [self.remote.user_branch, hosting.forge.default_branch]
        for name in names:
            is_other = name and (name != branch or hosting.base_remote != hosting.push_remote)
            if is_other and (tip := fetch_branch(self.repo, hosting.base_remote, name, push=False)):
                return name, tip
        cause = f"A pull request needs a branch to go into, and {hosting.base_remote} has none."
        raise InputError(cause, "Commit and push something first.", code="no_commit")

    def _take_in(self, theirs: str, tip: str, target: str, *, is_ours: bool) -> TakeIn | None:
        """The command that merges others' commits before a push, or None if there are none.

        Raise AgentflowError if the remote branch cannot be joined with the result.
        """
        start = self.journal.state.start
        remote = RemoteBranch(self.repo, self.remote.related, theirs, tip)
        known = remote.last_known()
        if not known and is_ours:  # Another follow-up of the same work has pushed it.
            known = self.repo.merge_base(tip, theirs)
        if not known:
            cause = (
                f"{self.remote.hosting.push_remote} has a branch {start.branch} with other work."
            )
            cure = "Give a follow-up another name with --branch."
            raise AgentflowError(cause, cure, code="pull_request_diverged")
        if known != theirs:
            return TakeIn(start.run, theirs, known, target)
        remote.require_their_commits(target, str(start.branch))
        return None

    def _write(
        self,
        pull: PullRequest | None,
        description: Description,
        reason: DraftReason | None,
        branch: str,
        base: str,
        target: str,
    ) -> tuple[PullRequest, DraftReason | None]:
        """Open or update it. Return it, and why it is a draft."""
        forge = self.remote.hosting.forge
        try:
            if pull:
                return pull, self._update(pull, description, reason)
            # The template comes from the base branch. A worker could have changed the result's
            # copy, and the forge would carry out any commands in it.
            text = fill(read_template(self.repo, target, forge.templates), description.parts)
            return forge.create(branch, base, description.title, text, bool(reason)), reason
        except AgentflowError as error:
            cause = f"The pull request of {branch} could not be written. {error.cause}"
            cure = f"{error.cure} `agentflow pr {self.report['run']}` tries again.".strip()
            raise AgentflowError(cause, cure, code="pull_request_failed") from None

    def _runs(self, commits: list[Commit], pull: PullRequest | None) -> list[RunState]:
        """The runs to describe. Those that went into an earlier pull request are left out."""
        related = self.remote.related
        authors = {commit.made_by[0] for commit in commits if commit.made_by}
        chain = [run.start.run for run in related.chain]
        runs = [run for run in related.all if run.start.run in {*chain, *authors}]
        for run in related.chain[:-1]:
            was_elsewhere = run.pull_request and run.pull_request != (pull and pull.address)
            if was_elsewhere and run.start.run not in authors:
                runs.remove(run)
        return runs

    def _update(
        self, pull: PullRequest, description: Description, reason: DraftReason | None
    ) -> DraftReason | None:
        """What people have changed on the forge stays. Return why it is a draft now."""
        last = self.remote.related.published or ev.PullRequestOpened(address=pull.address)
        title = description.title if pull.title == last.title else pull.title
        was_unverified = NOT_VERIFIED in pull.text
        if pull.draft and (last.draft == "asked" or not was_unverified):
            reason = "asked"  # A person made it a draft, so only a person marks it ready.
        elif reason == "unverified" and was_unverified and not pull.draft:
            reason = None  # A person has marked it ready all the same.
        text = refill(pull.text, description.parts)
        if (title, text, bool(reason)) != (pull.title, pull.text, pull.draft):
            self.remote.hosting.forge.update(pull, title, text, bool(reason))
        return reason

    def _answer(self, pull: PullRequest, commits: list[Commit]) -> None:
        repo, related = self.repo, self.remote.related
        answered, changed_files = related.answered, cache(repo.changed_files)
        for run, item in related.feedback_done():
            if not item.wants_answer or answered.issuperset(item.keys):
                continue
            own = (commit for commit in commits if commit.task_of(run.start.run))
            changes = [(one, changed_files(one.parents[0], one.id)) for one in own]
            about = "" if item.thread else f"In reply to {item.address}\n\n"
            text = postable(about + answer_to(item, run, changes), repo.secrets)
            try:
                self.remote.hosting.forge.reply(pull, item.thread, f"{REPLY_MARKER}\n\n{text}")
            except AgentflowError as error:  # One comment may have been deleted.
                warning = f"{item.address} got no answer. {error}"
                self.journal.emit(ev.Remark(text=warning, level="warning"))
            else:
                self.journal.emit(ev.FeedbackAnswered(address=item.address, keys=item.keys))
