"""What others have done to the pull request's branch, and whether a push would undo any of it."""

from dataclasses import dataclass
from functools import cached_property

from agentflow.core.errors import AgentflowError
from agentflow.core.pull_requests import Head
from agentflow.core.text import headline
from agentflow.engine.pull_request.related_runs import RelatedRuns
from agentflow.git.commits import list_commits
from agentflow.git.repository import Repository


@dataclass(frozen=True)
class RemoteBranch:
    repo: Repository
    related: RelatedRuns
    theirs: str  # Where it is now.
    tip: str  # The result.

    def last_known(self) -> str | None:
        """The remote branch's last commit whose work the result holds, even if rewritten.

        It is None if the branch holds unrelated work.
        """
        contains, theirs, commits = self.repo.contains, self.theirs, self._commits
        if self._was_moved_back():
            return self._last_seen
        if contains(self.tip, theirs) or theirs in commits:
            return theirs
        held = next((commit for commit in reversed(commits) if contains(theirs, commit)), None)
        # If someone has rewritten the commits that were last seen there, their version is kept.
        if self._last_seen and (not held or contains(self._last_seen, held)):
            return self._last_seen
        return held

    def require_their_commits(self, target: str, branch: str) -> None:
        """Refuse a push that would remove a commit of someone else's.

        One that was merged into the result may since have been dropped, or emptied by a worker.
        A commit that is merged again keeps its author, its date and its message.
        """

        def listed(tip: str, *excluded: str) -> set[tuple[tuple[str, ...], str]]:
            commits = list_commits(self.repo, tip, *excluded)
            return {(c.author, c.text) for c in commits if len(c.parents) == 1 and not c.made_by}

        taken_in = set()
        for index, head in enumerate(self._heads):
            if head.taken_in:
                taken_in |= listed(head.commit, target, *self._commits[:index])
        kept = listed(self.tip, self.theirs) | listed(target, self.theirs) if taken_in else set()
        for author, text in sorted(taken_in & listed(self.theirs, self.tip, target) - kept):
            cause = f"A push would remove the commit {headline(text)!r} of {author[0]}."
            cure = (
                f"Merge {self.theirs[:12]} into {branch} by hand, or have that commit removed "
                "from the pull request."
            )
            raise AgentflowError(cause, cure, code="pull_request_diverged")

    def _was_moved_back(self) -> bool:
        """Whether someone has reset the branch, as to remove a commit. That is not undone."""
        contains, theirs, seen = self.repo.contains, self.theirs, self._last_seen
        if not seen or seen == theirs:
            return False
        is_merged_by_hand = contains(self.tip, theirs) and not contains(self.tip, seen)
        is_earlier = contains(seen, theirs) or theirs in self._commits[: self._commits.index(seen)]
        return is_earlier and not is_merged_by_hand

    @cached_property
    def _heads(self) -> list[Head]:
        heads = self.related.heads
        return [head for head in heads if self.repo.rev_parse(f"{head.commit}^{{commit}}")]

    @property
    def _commits(self) -> list[str]:
        return [head.commit for head in self._heads]

    @property
    def _last_seen(self) -> str | None:
        return next((head.commit for head in reversed(self._heads) if head.on_forge), None)
