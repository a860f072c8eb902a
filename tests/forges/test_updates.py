"""One pull request for a piece of work, whatever happens to the work and to the pull request."""

import json
import os
import time

import pytest

from agentflow import AgentflowError, Project
from agentflow.core.secrets import REDACTED
from tests.forges.github import GitHub
from tests.forges.server import FORK, HOST, TOKEN
from tests.forges.work import CHECK, command, files, opened, publish, work, writes
from tests.stored.archives import restore
from tests.support import needs
from tests.support.cli import agentflow
from tests.support.errors import has_code, refusal
from tests.support.forge import hosted
from tests.support.model_server import plan
from tests.support.repos import commit_files, git, write_program
from tests.support.runs import bash, drop, rebase, retry, task, write


def fails(code, naming=None):
    return pytest.raises(AgentflowError, match=naming, check=has_code(code))


def names(forge, pull):
    return sorted(files(forge.clone(pull.branch, pull.source)).keys() - {"README.md"})


def move_main(repo, **new):
    commit_files(repo, new)
    git(repo, "push", "-q")


@pytest.mark.slow
def test_follow_ups_corrections_drops_and_rebases_all_go_to_the_same_one(repo, forge):
    first = work(repo, writes("Both are written.", a="a", b="b"), "# Two files\n\nWrite them.")
    assert forge.pulls == [] and first.report["pr"] is None
    done = agentflow(repo, "pr", "--json")
    [pull] = forge.pulls
    assert json.loads(done.stdout)["pr"] == forge.address(pull) and "Opened" in done.stderr
    assert (pull.title, pull.draft, forge.tip(pull)) == ("Two files", False, first.report["tip"])

    done = command(
        repo, writes("Two more.", c="c", d="d"), "deploy", "--continue", "-t", "Oh, more", "--pr"
    )
    assert f"Updated {forge.address(pull)}\n" in done.stdout
    assert (
        pull.title == "Two files" and "Both are written." in pull.text and "Two more." in pull.text
    )
    assert names(forge, pull) == ["a", "b", "c", "d"]

    drop(repo, "c")
    publish(repo)
    assert names(forge, pull) == ["a", "b", "d"] and "Do c." not in pull.text

    retry(
        repo,
        lambda r: write("d", "better") if "Improve" in r.last else "Done.",
        "d",
        text="Improve",
    )
    move_main(repo, moved="")
    assert command(repo, {}, "rebase", "--pr").returncode == 0
    clone = forge.clone(pull.branch)
    assert files(clone)["d"] == "better" and names(forge, pull) == ["a", "b", "d", "moved"]
    assert git(clone, "rev-list", "--count", "origin/main..") == "3"
    assert (forge.pulls, forge.branches()) == ([pull], [pull.branch, "main"])


@pytest.mark.slow
@pytest.mark.parametrize("ours", ["nothing", "follow-up", "rebase", "drop"])
def test_commits_that_someone_else_pushed_are_taken_in(repo, github, ours):
    pull = opened(repo, github, writes(a="a", b="b"))
    theirs = github.push(pull.branch, {"theirs": ""}, "By hand")
    expected = {"a", "b", "theirs"}
    if ours == "follow-up":
        work(repo, writes(c="c"), follows="")
        expected.add("c")
    elif ours == "rebase":
        move_main(repo, moved="")
        rebase(repo)
        expected.add("moved")
    elif ours == "drop":
        drop(repo, "a")
        expected.remove("a")
    git(repo, "fetch", "-q")  # A lease that trusted the tracking branch would now be void.

    assert publish(repo) == []

    clone, report = github.clone(pull.branch), Project(repo).runs.find().report()
    assert set(names(github, pull)) == expected
    assert "Test: By hand" in git(clone, "log", "--format=%an: %s")
    assert (theirs in git(clone, "rev-list", "HEAD")) == (ours in ("nothing", "follow-up"))
    assert (report["verified"], report["tip"], pull.draft) == (True, github.tip(pull), False)
    move_main(repo, later="")
    rebase(repo)
    publish(repo)
    assert set(names(github, pull)) == {*expected, "later"}


@pytest.mark.slow
def test_a_conflict_with_their_commit_goes_to_the_worker(repo, github):
    pull = opened(repo, github)
    github.push(pull.branch, {"a": "theirs\n"})
    work(repo, writes(a="ours\n"), follows="")
    requests = publish(repo, script={"a": ["", "", write("a", "both\n"), "Resolved."]})
    assert "<<<<<<<" in requests[0].last and files(github.clone(pull.branch))["a"] == "both\n"


@pytest.mark.slow
def test_a_conflict_with_their_commit_that_is_not_resolved_is_not_called_a_rebase(repo, github):
    pull = opened(repo, github)
    github.push(pull.branch, {"a": "theirs\n"})
    theirs = github.tip(pull)
    work(repo, writes(a="ours\n"), follows="")
    with refusal("rewrite_unfinished", "A pull request update of run"):
        publish(repo, script={"a": ["", "", "<blocked>I cannot choose.</blocked>"]})
    assert (
        "The pull request update has stopped at a" in Project(repo).runs.find().report()["reason"]
    )
    assert github.tip(pull) == theirs


@pytest.mark.slow
def test_the_first_pull_request_asks_the_forge_nothing_twice(repo, forge):
    opened(repo, forge)
    asked = [(call.method, call.path, str(call.query)) for call in forge.calls]
    assert asked == list(dict.fromkeys(asked))


@pytest.mark.slow
def test_their_commit_that_breaks_the_check_makes_it_a_draft_until_that_is_mended(repo, forge):
    pull = opened(repo, forge)
    forge.push(pull.branch, {"broken": ""})
    publish(repo)
    assert pull.draft and "**Not verified.**" in pull.text and "**Verified" not in pull.text

    work(repo, {None: [plan(task("m")), "Mended."], "m": [bash("rm broken"), "Gone."]}, follows="")
    publish(repo)
    assert not pull.draft and "**Verified.**" in pull.text


@pytest.mark.slow
def test_their_rewrite_of_our_commits_stands(repo, github):
    pull = opened(repo, github)
    move_main(repo, moved="")
    clone = github.clone(pull.branch)
    git(clone, "rebase", "-q", "origin/main")
    git(clone, "push", "-qf")
    theirs = github.tip(pull)
    work(repo, writes(b="b"), follows="")
    publish(repo)
    assert git(github.bare(), "rev-parse", f"{pull.branch}^") == theirs
    move_main(repo, later="")
    rebase(repo)
    publish(repo)
    assert names(github, pull) == ["a", "b", "later", "moved"]


@pytest.mark.slow
def test_where_both_have_rewritten_it_nothing_is_pushed(repo, github):
    pull = opened(repo, github)
    clone = github.clone(pull.branch)
    git(clone, "commit", "-q", "--amend", "-m", "Reworded")
    git(clone, "push", "-qf")
    theirs = github.tip(pull)
    move_main(repo, moved="")
    rebase(repo)
    with fails("pull_request_diverged"):
        publish(repo)
    assert github.tip(pull) == theirs


@pytest.mark.slow
def test_a_push_that_comes_just_before_ours_is_not_overwritten(repo, github):
    pull = opened(repo, github)
    theirs = commit_files(clone := github.clone(pull.branch), {"theirs": ""})
    move_main(repo, moved="")
    rebase(repo)
    race = f'env -u GIT_DIR git -C {clone} push -q; exec git-receive-pack "$@"'
    write_program(repo.parent / "receive", race)
    git(repo, "config", "remote.origin.receivepack", repo.parent / "receive")
    with fails("push_failed", "stale info"):
        publish(repo)
    assert github.tip(pull) == theirs
    git(repo, "config", "--unset", "remote.origin.receivepack")
    publish(repo)
    assert names(github, pull) == ["a", "moved", "theirs"]


@pytest.mark.slow
def test_two_follow_ups_of_one_run_do_not_overwrite_each_other(repo, github):
    first = work(repo, writes(a="a")).report["run"]
    runs = [work(repo, writes(**{name: ""}), follows=first).report["run"] for name in "bc"]
    for run in (*runs, first):
        publish(repo, run)
    [pull] = github.pulls
    assert names(github, pull) == ["a", "b", "c"]


@pytest.mark.slow
def test_a_branch_of_the_same_name_with_other_work_is_left_alone(repo, github):
    git(github.bare(), "branch", "fix", "main")
    theirs = github.push("fix", {"theirs": ""})
    work(repo, writes(a="a"), branch="fix")
    with fails("pull_request_diverged", "other work"):
        publish(repo)
    assert git(github.bare(), "rev-parse", "fix") == theirs


@pytest.mark.slow
def test_what_people_change_on_the_forge_stays(repo, forge):
    move_main(repo, **{forge.template: "## Summary\n\n- [ ] I read it\n"})
    pull = opened(repo, forge)
    pull.title, pull.draft = "A better title", True
    pull.text = "See the ticket.\r\n" + pull.text.replace("[ ]", "[x]").replace("\n", "\r\n")
    work(repo, writes("Now b too.", b="b"), follows="")
    publish(repo)
    publish(repo)
    assert (pull.title, pull.draft) == ("A better title", True)
    assert pull.text.startswith("See the ticket.") and "[x] I read it" in pull.text
    assert (pull.text.count("All is written."), pull.text.count("Now b too.")) == (1, 1)


@pytest.mark.slow
def test_a_run_that_is_not_verified_opens_as_a_draft_and_says_what_is_not_done(repo, forge):
    work(repo, {**writes(a="a", b="b"), "b": ["<blocked>It needs a key.</blocked>"]})
    assert "as a draft, since it is not verified" in agentflow(repo, "pr").stdout
    work(repo, writes(a="a"), check=False)
    publish(repo)
    work(repo, writes(a="a"))
    agentflow(repo, "pr", "--draft")
    publish(repo)

    failed, unchecked, asked = forge.pulls
    assert [pull.draft for pull in forge.pulls] == [True] * 3
    assert "**Not done**\n\n- Do b. (failed) Blocked: It needs a key." in failed.text
    assert "**Not verified.**" in unchecked.text and "**Verified.**" in asked.text


@pytest.mark.slow
def test_a_branch_that_has_changed_since_its_verdict_is_not_called_verified(repo, github):
    git(repo, "switch", "-q", work(repo, writes(a="a")).report["branch"])
    commit_files(repo, {"broken": ""})
    publish(repo)
    [pull] = github.pulls
    assert (
        pull.draft and "**Not verified.** The branch" in pull.text and "**Checks**" not in pull.text
    )


@pytest.mark.slow
def test_a_closed_one_is_refused_before_any_model_is_asked(repo, forge):
    pull = opened(repo, forge)
    pull.state, tip = "closed", forge.tip(pull)
    for more in (["--from-pr"], ["-t", "More", "--pr"]):
        done = command(repo, {}, "deploy", "--continue", *more)
        assert (done.returncode, done.requests) == (
            2,
            [],
        ) and "[pull_request_closed]" in done.stderr
    work(repo, writes(b="b"), follows="", branch="again")
    publish(repo)
    assert forge.tip(pull) == tip and names(forge, forge.pulls[1]) == ["a", "b"]


@pytest.mark.slow
def test_after_a_merge_only_what_is_new_gets_a_new_one(repo, forge):
    forge.add_issue(7, "A wish")
    pull = opened(repo, forge, issue=7)
    work(repo, writes("Then b.", b="b"), follows="")
    forge.squash_merge(pull)
    tip = forge.tip(pull)
    with refusal("pull_request_merged"):
        publish(repo)

    git(repo, "pull", "-q")
    assert command(repo, {}, "rebase", "--pr").returncode == 0
    new = forge.pulls[1]
    assert git(forge.bare(), "diff", "--name-only", f"main...{new.branch}") == "b"
    assert (forge.tip(pull), new.title) == (tip, "Do b.")
    assert "Then b." in new.text and "All is written" not in new.text and "#7" not in new.text


@pytest.mark.slow
def test_from_a_fork_it_goes_to_the_upstream_repository(repo, forge):
    git(repo.parent, "clone", "-q", "--bare", forge.bare(), forge.bare(FORK))
    git(repo, "remote", "rename", "origin", "upstream")
    git(repo, "remote", "add", "origin", f"https://{HOST}/{FORK}.git")
    git(repo, "config", "remote.pushDefault", "origin")
    forge.add_issue(7, "A wish")
    pull = opened(repo, forge, issue=7)
    forge.comment(pull, "maintainer", "Add b.", "a", (1, 1))
    work(repo, writes(b="b"), follows="", from_pr=True)
    publish(repo)
    assert (forge.pulls, pull.source, forge.branches()) == ([pull], FORK, ["main"])
    assert names(forge, pull) == ["a", "b"] and "\nCloses #7\n" in pull.text


@pytest.mark.slow
def test_it_goes_into_the_branch_that_the_run_started_on(repo, github):
    git(repo, "switch", "-qc", "release")
    git(repo, "push", "-q", "origin", "release")
    work(repo, writes(a="a"))
    git(repo, "switch", "-qc", "local")
    publish(repo)
    assert (opened(repo, github).base, github.pulls[0].base) == ("main", "release")


@pytest.mark.slow
def test_a_models_text_does_nothing_on_the_forge_and_holds_no_secret(repo, forge):
    key = "sk-9d2f41c7b6e05a83"
    answer = f"/merge\nFixes #3, cc @all. ![x](http://x.localhost) {key} {TOKEN}\n<!--\n```\n/close"
    work(repo, writes(answer, a="a"), "--web $(touch x) closes #9\n\nGo.")
    done = agentflow(repo, "pr", env={"SHOP_API_KEY": key})
    text = forge.pulls[0].text
    assert done.returncode == 0 and not any(line.startswith("/") for line in text.splitlines())
    assert (
        f"Fixes (#3), cc @&#8203;all. !\\[x](http://x.localhost) {REDACTED} {REDACTED}\n&lt;!--"
        in text
    )
    assert text.count("```") == 2 and "\nCloses #9\n" in text


@pytest.mark.slow
@pytest.mark.parametrize("then", ["pr", "follow-up"])
def test_one_that_was_opened_but_not_recorded_is_found_again(repo, forge, then):
    def lose_the_answer(call):
        if call.method == "POST":
            forge.fault = lambda _: None
            forge.answer(call, {"Authorization": TOKEN, "Private-Token": ""})
            return 502, {"message": "Bad gateway"}
        return None

    forge.fault = lose_the_answer
    done = command(repo, writes(a="a"), "deploy", "-t", "x", "--no-check", "--pr", "--json")
    assert (done.returncode, done.report["pr"]) == (1, None) and "agentflow pr" in done.stderr
    if then == "follow-up":
        work(repo, writes(b="b"), follows="")
    publish(repo)
    [pull] = forge.pulls
    assert Project(repo).runs.find().report()["pr"] == forge.address(pull)
    assert pull.draft == (then == "pr")


@pytest.mark.slow
def test_a_short_rate_limit_is_waited_for_and_a_long_one_is_named(repo, forge):
    work(repo, writes(a="a"))
    prefix, status = ("X-", 403) if forge.program == "gh" else ("", 429)
    limit = {f"{prefix}RateLimit-Remaining": 0, f"{prefix}RateLimit-Reset": int(time.time()) + 3600}
    forge.fault = lambda _: (status, {"message": "API rate limit exceeded"}, limit)
    with fails("forge_rate_limited", "Try again after"):
        publish(repo)
    assert len(forge.calls) == 1

    faults = {"GET": [(503, "Busy")], "POST": [(status, {}, {"Retry-After": 0})] * 2}
    forge.fault = lambda call: faults[call.method] and faults[call.method].pop()
    assert agentflow(repo, "pr").stderr.count("Waiting") == 2 and len(forge.pulls) == 1


@pytest.mark.slow
def test_the_pre_push_hook_runs_and_lfs_files_go_along(repo, github):
    needs.program("git-lfs")
    git(repo, "remote", "set-url", "origin", github.bare().as_uri())
    git(repo, "lfs", "install", "--local")
    commit_files(repo, {".gitattributes": "*.bin filter=lfs -text\n"})
    work(repo, {None: [plan(task("a")), "Done."], "a": [write("new.bin", "new"), "Done."]})
    Project(repo, environ={**os.environ, "GH_REPO": f"{HOST}/team/shop"}).pull_request()
    assert [path.read_bytes() for path in github.bare().glob("lfs/objects/*/*/*")] == [b"new"]


@pytest.mark.slow
def test_a_run_with_no_change_has_nothing_to_propose(repo, github):
    work(repo, {None: [plan(task("a")), "It is fine."], "a": ["Looked."]})
    with refusal("nothing_to_propose"):
        publish(repo)
    assert github.branches() == ["main"]


@pytest.mark.slow
def test_one_that_an_earlier_version_opened_is_updated(tmp_path, monkeypatch):
    stored = restore("format5/finished", tmp_path)
    repo, branch = stored.repo, stored.report["branch"]
    with hosted(GitHub, repo, monkeypatch) as github:
        git(repo, "push", "-q", "origin", branch)
        pull = github.open_pull("team/shop", branch, "main", "Write two logs.", "Old text.", False)
        event = {"type": "PullRequestOpened", "address": github.address(pull), "time": time.time()}
        with Project(repo).runs.find().journal_file.open("a") as journal:
            journal.write(json.dumps(event) + "\n")
        drop(repo, "b")
        publish(repo)
        assert (github.pulls, names(github, pull)) == ([pull], ["a.log"])


@pytest.mark.slow
def test_a_commit_of_theirs_that_a_worker_has_emptied_is_not_pushed_away(repo, github):
    pull = opened(repo, github)
    theirs = github.push(pull.branch, {"x": "theirs\n"}, "Their x")
    move_main(repo, x="main\n")
    rebase(repo)
    with fails("pull_request_diverged", "'Their x' of Test"):
        publish(repo, script={"commit-1": [write("x", "main\n"), "Kept main."]})
    assert github.tip(pull) == theirs

    git(repo, "switch", "-q", pull.branch)
    git(repo, "merge", "-q", "-Xtheirs", "-m", "By hand", theirs)
    publish(repo)
    assert theirs in git(github.bare(), "rev-list", pull.branch)


@pytest.mark.slow
def test_a_commit_that_they_removed_is_not_pushed_again(repo, github):
    pull = opened(repo, github, writes(a="a", b="b"))
    git(github.bare(), "update-ref", f"refs/heads/{pull.branch}", f"{pull.branch}^")
    left = names(github, pull)
    work(repo, writes(c="c"), follows="")
    publish(repo)
    publish(repo)
    assert len(left) == 1 and names(github, pull) == [*left, "c"]


@pytest.mark.slow
def test_a_push_counts_though_the_text_could_not_be_written(repo, github):
    pull = opened(repo, github)
    work(repo, writes(b="b"), follows="")
    github.fault = lambda call: call.method == "PATCH" and (502, {"message": "Bad gateway"})
    with fails("pull_request_failed"):
        publish(repo)
    github.fault, clone = lambda _: None, github.clone(pull.branch)
    git(clone, "mv", "b", "renamed")
    git(clone, "commit", "-q", "--amend", "-m", "Amended")
    git(clone, "push", "-qf")
    publish(repo)
    assert names(github, pull) == ["a", "renamed"]


@pytest.mark.slow
def test_what_is_not_verified_is_never_pushed_under_a_text_that_says_it_is(repo, github):
    tip = github.tip(pull := opened(repo, github))
    work(repo, {**writes(b="b", c="c"), "c": ["<blocked>No.</blocked>"]}, follows="")
    github.fault = lambda call: call.method == "PATCH" and (502, {"message": "Bad gateway"})
    with fails("pull_request_failed"):
        publish(repo)
    assert github.tip(pull) == tip


@pytest.mark.slow
def test_a_draft_that_a_person_has_marked_ready_is_not_called_a_draft(repo, github):
    pull = opened(repo, github, check=False)
    pull.draft = False
    assert "draft" not in agentflow(repo, "pr").stdout and not pull.draft


@pytest.mark.slow
def test_a_second_run_on_an_issue_is_told_of_the_first_ones_pull_request(repo, github):
    github.add_issue(7, "A wish")
    pull = opened(repo, github, issue=7)
    [warning] = work(repo, writes(a="a"), issue=7).report["warnings"]
    assert github.address(pull) in warning


@pytest.mark.slow
def test_the_work_on_a_confidential_issue_is_published_only_when_you_have_read_it(repo, gitlab):
    gitlab.add_issue(7, "A confidential hole")
    done = command(repo, writes(a="a"), "deploy", "--issue", "7", "--check", CHECK, "--pr")
    assert "[issue_confidential]" in done.stderr and gitlab.branches() == ["main"]
    publish(repo)
    assert len(gitlab.pulls) == 1
