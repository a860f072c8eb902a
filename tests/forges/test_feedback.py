"""`deploy --continue --from-pr`."""

import pytest

from agentflow import AgentflowError, Project
from tests.forges.server import Note
from tests.forges.work import command, files, opened, publish, work, writes
from tests.support.errors import has_code, refusal
from tests.support.model_server import plan
from tests.support.repos import git
from tests.support.runs import task, write

LINES = "".join(f"line {number}\n" for number in range(1, 31))


def from_pr(repo, script):
    return work(repo, script, "", follows="", from_pr=True)


@pytest.mark.slow
def test_open_comments_of_writers_and_the_issues_author_are_taken_from_every_page(repo, forge):
    forge.add_issue(7, "A wish")
    pull = opened(repo, forge, writes(a=LINES), issue=7)
    forge.comment(pull, "maintainer", "Unheard: resolved.", "a", (1, 1), resolved=True)
    forge.comment(pull, "stranger", "Unheard: a stranger.", "a", (2, 2))
    forge.comment(pull, "reader", "Unheard: a reader.")
    long = forge.comment(pull, "maintainer", "Heard first.", "a", (20, 21))
    for index in range(6):
        forge.reply(long, "stranger", f"Unheard {index}.")
    forge.reply(long, "reporter", "Heard last.")
    forge.comment(pull, "maintainer", "Heard of the file.", "a")
    forge.comment(pull, "maintainer", "Heard of the whole.")

    ran = from_pr(repo, writes(a="new"))

    goal = ran.report["goal"]
    assert goal in ran.requests[0].last and "Unheard" not in goal
    assert (goal.count("> Heard"), goal.count("\n## comment-")) == (4, 3)
    assert "`a`, lines 20-21" in goal and "line 20\n" in goal and "line 21\n```" in goal
    assert "line 1\n" not in goal
    [warning] = ran.report["warnings"]
    assert (warning.count("stranger ("), warning.count("reader (")) == (7, 1)

    assert forge.answers(pull) == []
    publish(repo)
    publish(repo)
    answers = forge.answers(pull)
    assert len(answers) == 3 and long.notes[-1].text in answers
    assert all("Wrote a." in text and forge.tip(pull)[:12] in text for text in answers)


@pytest.mark.slow
def test_a_question_is_answered_with_no_change_and_comes_back_only_with_a_reply(repo, forge):
    pull = opened(repo, forge)
    thread, tip = forge.comment(pull, "maintainer", "Why a?", "a", (1, 1)), forge.tip(pull)
    answer = "- **comment-1:** It comes first.\n/merge\n\nNothing else was needed."
    script = {None: [plan(task("why", "Explain\ncomment-1")), answer], "why": ["Looked."]}
    assert command(repo, script, "deploy", "--continue", "--from-pr", "--pr").returncode == 0
    assert thread.notes[1].text.endswith(
        "\n\nIt comes first.\n\\/merge\n\nNo commit was made for this."
    )
    assert (forge.tip(pull), pull.draft) == (tip, False)

    with refusal("no_feedback"):
        from_pr(repo, {})
    forge.reply(thread, "maintainer", "Then say so.")
    goal = from_pr(repo, writes(b="b")).report["goal"]
    assert goal.index("Why a?") < goal.index("has been dealt with") < goal.index("Then say so.")


@pytest.mark.slow
def test_a_comment_whose_task_failed_gets_no_answer_and_is_taken_again(repo, github):
    pull = opened(repo, github)
    easy, hard = (github.comment(pull, "maintainer", text, "a") for text in ("Easy.", "Hard."))
    script = {
        None: [plan(task("comment-1"), task("comment-2")), "One of two."],
        "comment-1": [write("b", "b"), "Added b."],
        "comment-2": ["<blocked>No.</blocked>"],
    }
    from_pr(repo, script)
    publish(repo)
    assert "Added b." in easy.notes[1].text and len(hard.notes) == 1
    goal = from_pr(repo, writes(c="c")).report["goal"]
    assert "Hard." in goal and "Easy." not in goal


@pytest.mark.slow
@pytest.mark.parametrize("branch", [None, "fix"])
def test_it_starts_from_what_someone_else_has_pushed(repo, github, branch):
    pull = opened(repo, github, branch=branch)
    theirs = github.push(pull.branch, {"theirs": "odd\n"})
    github.comment(pull, "maintainer", "Mend my file.", "theirs", (1, 1))
    ran = from_pr(repo, writes(theirs="even\n"))
    publish(repo)
    assert "odd" in ran.report["goal"] and ran.report["base"] == theirs
    assert git(clone := github.clone(pull.branch), "rev-parse", "HEAD^") == theirs
    assert files(clone)["theirs"] == "even\n" and "+++ b/a\n" in Project(repo).diff()


@pytest.mark.slow
def test_reviews_other_apps_checks_and_statuses_of_github_are_read(repo, github):
    pull = opened(repo, github)
    reviews = {"CHANGES_REQUESTED": "Split it.", "APPROVED": "Unheard.", "PENDING": "Unheard."}
    github.reviews = [(state, Note(1, "maintainer", text)) for state, text in reviews.items()]
    github.add_job(pull, "style", "One problem.")
    github.annotations = [{"path": "a", "start_line": 1, "message": "Too short."}]
    status = {"id": 5, "context": "ci/other", "target_url": None, "description": "It broke."}
    github.statuses = [{**status, "state": "failure"}, {**status, "id": 6, "state": "success"}]
    goal = from_pr(repo, writes(b="b")).report["goal"]
    assert "Split it." in goal and "Unheard." not in goal and "check-3" not in goal
    assert "One problem.\na:1: Too short." in goal and "`ci/other`\n\n```\nIt broke." in goal
    publish(repo)
    [answer] = github.answers(pull)
    assert "In reply to https://" in answer


@pytest.mark.slow
def test_a_child_pipelines_jobs_count_and_those_that_may_fail_do_not(repo, gitlab):
    pull = opened(repo, gitlab)
    gitlab.add_job(pull, "child tests", "The child broke.")
    gitlab.add_job(pull, "optional audit", "Unheard.")
    goal = from_pr(repo, writes(b="b")).report["goal"]
    assert "The child broke." in goal and "Unheard." not in goal
    with refusal("no_feedback"):  # The forge has not seen the mended commit yet.
        from_pr(repo, {})


@pytest.mark.slow
def test_a_log_that_has_expired_is_said_to_be_missing(repo, forge):
    forge.add_job(opened(repo, forge), "unit", "Gone.")
    forge.fault = lambda call: call.path.endswith(("/logs", "/trace")) and (404, {"message": "No"})
    assert "`unit`\n\nIts log cannot be read." in from_pr(repo, writes(b="b")).report["goal"]


@pytest.mark.slow
def test_graphql_says_in_its_answer_that_it_is_limited_or_has_failed(repo, github):
    github.comment(opened(repo, github), "maintainer", "Mend it.", "a")
    limited = {"errors": [{"type": "RATE_LIMITED", "message": "API rate limit exceeded"}]}
    faults = [(200, limited, {"Retry-After": 0}), (200, {"errors": [{"message": "No scope."}]})]
    github.fault = lambda call: call.path.endswith("graphql") and faults and faults.pop()
    with pytest.raises(AgentflowError, match="No scope", check=has_code("forge_failed")):
        from_pr(repo, {})
    assert "Mend it." in from_pr(repo, writes(b="b")).report["goal"] and not faults


@pytest.mark.slow
def test_an_answer_that_cannot_be_posted_stops_no_other_and_is_posted_later(repo, forge):
    pull = opened(repo, forge)
    threads = [forge.comment(pull, "maintainer", "Mend it.", "a") for _ in range(2)]
    from_pr(repo, writes(a="new"))
    faults = [(403, {"message": "Locked"})]
    forge.fault = lambda call: (
        "body" in (call.body or ()) and call.method == "POST" and faults and faults.pop()
    )
    assert "got no answer" in command(repo, {}, "pr").stderr
    assert [len(thread.notes) for thread in threads] == [1, 2]
    publish(repo)
    assert [len(thread.notes) for thread in threads] == [2, 2]


@pytest.mark.slow
def test_a_run_with_no_pull_request_is_refused(repo, github):
    work(repo, writes(a="a"))
    with refusal("no_pull_request", "agentflow pr"):
        from_pr(repo, {})


@pytest.mark.slow
def test_a_comment_that_was_declined_or_passed_over_is_not_called_done(repo, github):
    pull = opened(repo, github)
    for text in ("Rename it.", "Add a changelog.", "Remove the injection."):
        github.comment(pull, "maintainer", text)
    answer = "comment-1: Renamed.\n\ncomment-2: The project has none."
    from_pr(
        repo, {None: [plan(task("a", "Rename\ncomment-1")), answer], "a": [write("a", "b"), "Ok."]}
    )
    publish(repo)
    renamed, declined = github.answers(pull)
    assert github.tip(pull)[:12] in renamed and declined.endswith("The project has none.")
    goal = from_pr(repo, writes(c="c")).report["goal"]
    assert "Remove the injection." in goal and "changelog" not in goal


@pytest.mark.slow
def test_checks_that_the_login_cannot_read_do_not_keep_the_comments_back(repo, github):
    github.comment(opened(repo, github), "maintainer", "Mend it.", "a")
    github.fault = lambda call: call.path.endswith("check-runs") and (403, {"message": "No."})
    report = from_pr(repo, writes(b="b")).report
    assert "Mend it." in report["goal"] and "checks are left out" in report["warnings"][0]


@pytest.mark.slow
def test_a_log_is_not_taken_for_a_rate_limit(repo, github):
    github.add_job(opened(repo, github), "unit", '{"errors": [{"type": "RATE_LIMITED"}]}')
    assert "RATE_LIMITED" in from_pr(repo, writes(b="b")).report["goal"]
