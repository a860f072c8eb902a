"""Pushes a run's branch, opens or updates its pull request, and answers the reviewers."""

from dataclasses import dataclass

from agentflow.core import events as ev
from agentflow.core.commands import TakeIn
from agentflow.core.errors import AgentflowError, InputError
from agentflow.core.pull_requests import DraftReason
from agentflow.core.report import Report, base_and_branch
from agentflow.core.state import RunState
from agentflow.engine.pull_request.remote import RemoteState
from agentflow.engine.reopen.ended_run import require_no_rewrite
from agentflow.forges.base import PullRequest
from agentflow.forges.description import Description, answer_to, postable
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
        # A kill may have come between opening it and recording that.
        pull = pull or hosting.forge.find_pull_request(branch)
        base, target = self._base(pull, branch)
        if not (commits := list_commits(repo, tip, target)) and not pull:
            cause = f"Run {state.start.run} has no change that {base} lacks."
            raise InputError(cause, code="nothing_to_propose")
        theirs = fetch_branch(repo, hosting.push_remote, branch, push=True)
        if theirs and (known := self._last_known(theirs, tip, branch)) != theirs:
            return TakeIn(state.start.run, theirs, known, target)
        if theirs != tip:
            push_branch(repo, hosting.push_remote, branch, tip, lease=theirs)
        runs, project = self._runs(commits, pull), hosting.forge.project
        description = Description(runs, self.report, commits, project, repo.secrets)
        reason: DraftReason | None = None if description.verified else "unverified"
        reason = "asked" if draft else reason
        updated, title = bool(pull), description.title
        try:
            if pull:
                reason = self._update(pull, description, reason)
            else:
                # The result's own template is a worker's text, and the forge would obey it.
                text = fill(read_template(repo, target, hosting.forge.templates), description.parts)
                pull = hosting.forge.create(branch, base, title, text, bool(reason))
        except AgentflowError as error:
            cause = f"{branch} is pushed, but its pull request is not written. {error.cause}"
            cure = f"{error.cure} `agentflow pr {state.start.run}` tries again.".strip()
            raise AgentflowError(cause, cure, code="pull_request_failed") from None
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

    def _last_known(self, theirs: str, tip: str, branch: str) -> str:
        """The last state of the remote branch that the result includes, in any form."""
        repo, related = self.repo, self.remote.related
        heads = [head for head in related.heads if repo.rev_parse(f"{head.commit}^{{commit}}")]
        if repo.contains(tip, theirs) or theirs in (head.commit for head in heads):
            return theirs
        held = [head.commit for head in heads if repo.contains(theirs, head.commit)][-1:]
        pushed = [head.commit for head in heads if head.on_forge][-1:]
        # If they have rewritten what we last pushed, their version of that stands.
        if pushed and (not held or repo.contains(pushed[0], held[0])):
            return pushed[0]
        if held:
            return held[0]
        is_ours = self.remote.pull and self.remote.pull.branch == branch
        if is_ours and (common := repo.merge_base(tip, theirs)):  # Another follow-up pushed it.
            return common
        cause = f"{self.remote.hosting.push_remote} has a branch {branch} with other work."
        cure = "Give a follow-up another name with --branch."
        raise AgentflowError(cause, cure, code="pull_request_diverged")

    def _runs(self, commits: list[Commit], pull: PullRequest | None) -> list[RunState]:
        """Those to describe. What an earlier pull request has merged is not among them."""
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
        """What people have changed on the forge stays. Return why it should be a draft."""
        last = self.remote.related.published or ev.PullRequestOpened(address=pull.address)
        title = description.title if pull.title == last.title else pull.title
        if pull.draft and last.draft != "unverified":  # A person wanted that, so a person ends it.
            reason = "asked"
        is_overruled = reason == last.draft == "unverified" and not pull.draft
        draft = bool(reason) and not is_overruled
        text = refill(pull.text, description.parts)
        if (title, text, draft) != (pull.title, pull.text, pull.draft):
            self.remote.hosting.forge.update(pull, title, text, draft)
        return reason

    def _answer(self, pull: PullRequest, commits: list[Commit]) -> None:
        repo, related = self.repo, self.remote.related
        answered = related.answered
        for run, item in related.feedback_done():
            if not item.wants_answer or answered.issuperset(item.keys):
                continue
            own = (commit for commit in commits if commit.task_of(run.start.run))
            changes = [(one, repo.changed_files(one.parents[0], one.id)) for one in own]
            about = "" if item.thread else f"In reply to {item.address}\n\n"
            text = postable(about + answer_to(item, run, changes), repo.secrets)
            try:
                self.remote.hosting.forge.reply(pull, item.thread, f"{REPLY_MARKER}\n\n{text}")
            except AgentflowError as error:  # One comment may have been deleted.
                warning = f"{item.address} got no answer. {error}"
                self.journal.emit(ev.Remark(text=warning, level="warning"))
            else:
                self.journal.emit(ev.FeedbackAnswered(address=item.address, keys=item.keys))
