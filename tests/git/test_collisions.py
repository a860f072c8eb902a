import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agentflow.git.collisions import MAX_NOTICES, ConflictDetector
from agentflow.git.hunks import find_hunks, split
from agentflow.git.trees import merge_trees
from tests.support.repos import commit_files

LINES = [f"line {number}\n" for number in range(200)]
TEXT = "".join(LINES)


def changed(number, text, lines=LINES):
    return "".join([*lines[:number], f"{text}\n", *lines[number + 1 :]])


@pytest.fixture
def base(repo):
    return commit_files(repo, {"a.py": TEXT})


@pytest.fixture
def detector(repository):
    return ConflictDetector(repository)


@pytest.mark.parametrize(
    ("one", "two", "collide"),
    [
        ({"a.py": changed(5, "x")}, {"a.py": changed(5, "y")}, True),
        ({"a.py": changed(5, "x")}, {"a.py": changed(6, "y")}, True),
        ({"a.py": changed(5, "x")}, {"a.py": changed(7, "y")}, False),
        ({"a.py": changed(5, "x")}, {"a.py": changed(5, "x")}, False),
        ({"a.py": changed(5, "x").replace("\n", "\r\n")}, {"a.py": changed(9, "y")}, False),
        ({"a.py": TEXT + "x\n"}, {"a.py": TEXT + "y\n"}, False),
        ({"a.py": TEXT + "x = 1\n"}, {"a.py": TEXT + "x = 2\n"}, True),
        ({"a.py": None}, {"a.py": changed(5, "x")}, True),
        ({"a.py": None}, {"a.py": None}, False),
        ({"a.py": None}, {"a.py": TEXT}, False),
        ({"a.py": None, "moved.py": TEXT}, {"a.py": changed(5, "x")}, False),
        ({"a.py": None, "moved.py": changed(5, "y")}, {"a.py": changed(5, "x")}, True),
        ({"a.py": changed(5, "\0")}, {"a.py": changed(50, "y")}, True),
        ({"new.py": "x\n"}, {"new.py": "y\n"}, True),
        ({"new.py": "x\n"}, {"new.py": "x\n"}, False),
        ({"new.py": "x\n"}, {"new.py": None}, False),
    ],
)
def test_only_real_conflicts_are_told(detector, base, one, two, collide):
    assert detector.update("one", base, one) == []
    assert len(detector.update("two", base, two)) == collide


def test_a_collision_shows_both_sides_once(detector, base):
    detector.update("one", base, {"a.py": changed(5, "x")})
    [collision] = detector.update("two", base, {"a.py": changed(5, "y")})
    assert collision.path == "a.py"
    assert collision.lines == {
        "one": "@@ line 6 @@\n-line 5\n+x",
        "two": "@@ line 6 @@\n-line 5\n+y",
    }
    assert detector.update("two", base, {"a.py": changed(5, "z")}) == []
    assert detector.update("one", base, {"a.py": changed(5, "w")}) == []


def test_withdrawn_and_forgotten_edits_collide_with_nothing(detector, base):
    detector.update("one", base, {"a.py": changed(5, "x")})
    detector.update("two", base, {"a.py": changed(50, "x")})
    detector.forget("two")
    detector.update("one", base, {"a.py": changed(90, "x")})
    assert detector.update("three", base, {"a.py": changed(5, "y")}) == []
    assert detector.update("three", base, {"a.py": changed(50, "y")}) == []
    assert len(detector.update("three", base, {"a.py": changed(90, "y")})) == 1


def test_lines_are_followed_between_bases(repo, detector, base):
    shifted = ["import x\n"] * 10 + LINES
    later = commit_files(repo, {"a.py": "".join(shifted)})
    detector.update("early", base, {"a.py": changed(50, "x")})
    assert detector.update("late", later, {"a.py": changed(50, "y", shifted)}) == []
    assert len(detector.update("late", later, {"a.py": changed(60, "y", shifted)})) == 1


def git_calls(trace):
    return trace.read_text().count("built-in: git") if trace.exists() else 0


def test_cost_grows_with_the_changes(detector, base, tmp_path, monkeypatch):
    trace = tmp_path / "trace"
    monkeypatch.setenv("GIT_TRACE", str(trace))
    for number in range(64):
        assert detector.update(f"t{number}", base, {f"{number}.py": "x\n"}) == []
    assert git_calls(trace) == 0
    for number in range(64):
        assert detector.update(f"t{number}", base, {"a.py": changed(3 * number, "x")}) == []
    assert git_calls(trace) == 1 + 64


def test_a_crowd_at_one_spot_is_all_told_but_not_of_every_pair(detector, base):
    collisions = [
        collision
        for number in range(64)
        for collision in detector.update(f"t{number}", base, {"new.py": f"{number}\n"})
    ]
    assert len({task for collision in collisions for task in collision.lines}) == 64
    assert len(collisions) <= 64 * MAX_NOTICES


# Few distinct lines, so that they repeat as blank lines and brackets do in code.
line = st.sampled_from(["\n", "}\n", *(f"{letter}\n" for letter in "abcdefgh")])
splices = st.lists(
    st.tuples(st.integers(0, 16), st.integers(0, 2), st.lists(line, max_size=2)),
    min_size=1,
    max_size=2,
)


def spliced(lines, *edits):
    lines = list(lines)
    for start, count, added in edits:
        lines[start : start + count] = added
    return "".join(lines)


@pytest.mark.slow
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(line, min_size=8, max_size=16), splices, splices)
def test_the_detector_agrees_with_a_real_merge(repository, lines, one, two):
    def commit(text, *parents):
        run = repository.git.run
        blob = run("hash-object", "-w", "--stdin", stdin=text.encode()).line
        tree = run("mktree", stdin=f"100644 blob {blob}\ta.py\n".encode()).line
        return repository.commit_tree(tree, parents, "Edit")

    base = commit("".join(lines))
    ours, theirs = spliced(lines, *one), spliced(lines, *two)
    merged = merge_trees(repository.git, commit(ours, base), commit(theirs, base))
    detector = ConflictDetector(repository)
    detector.update("one", base, {"a.py": ours})
    told = bool(detector.update("two", base, {"a.py": theirs}))
    old = split("".join(lines).encode())
    hunks = [find_hunks(repository.git, old, split(text.encode())) for text in (ours, theirs)]
    both_add = set.intersection(*({h.start for h in side if h.start == h.end} for side in hunks))
    assert told <= bool(merged.conflicts) if both_add else told == bool(merged.conflicts)
