"""The request of a `--from-pr` follow-up."""

from agentflow.core.errors import InputError
from agentflow.engine.pull_request.remote import RemoteState
from agentflow.forges.requests import ForgeRequest, feedback_request
from agentflow.git.remotes import fetch_branch
from agentflow.git.repository import Repository


def read_feedback(repo: Repository, remote: RemoteState, words: str) -> ForgeRequest:
    related, hosting = remote.related, remote.hosting
    start = related.chain[-1].start
    tip = repo.require_tip(start.branch) if start.branch else ""
    if not (pull := remote.open_pull_request(repo, tip, None)):
        cure = f"Open one with `agentflow pr {start.run}`."
        raise InputError(f"Run {start.run} has no open pull request.", cure, code="no_pull_request")
    theirs = fetch_branch(repo, hosting.push_remote, pull.branch, push=True)
    authors = {pull.author, *(run.start.issue.author for run in related.chain if run.start.issue)}
    done = related.answered | {key for _, item in related.feedback_done() for key in item.keys}
    request = feedback_request(hosting.forge, repo, pull, authors, done, words)
    if not request.feedback:
        cause = f"{pull.address} has no new review comment, and no new failed check."
        raise InputError(cause, "\n".join(request.warnings), code="no_feedback")
    # Where both sides have new commits, they are joined before the push.
    heads = related.heads
    is_pushed = [head.commit for head in heads if head.on_forge][-1:] == [tip]
    is_new = theirs not in {head.commit for head in heads}
    if theirs and is_new and (is_pushed or repo.contains(theirs, tip)):
        request.pr_head = theirs
    return request
