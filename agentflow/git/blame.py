"""Which commit wrote or removed each line of a file."""

from agentflow.git.command import ANY_STATUS, Git


def blame(git: Git, span: str, path: str, *, reverse: bool = False) -> list[tuple[str, str]]:
    """Each line's commit and text, or none if there is no such file.

    With `reverse`, they are the lines at the start of `span`, each with the last commit to have it.
    """
    options = ("--line-porcelain", "--no-textconv", "--ignore-revs-file=", *["--reverse"] * reverse)
    output = git.run("blame", *options, span, "--", path, accept=ANY_STATUS).data
    lines, commit = [], None
    for line in output.decode(errors="replace").split("\n"):
        commit = commit or line.partition(" ")[0]
        if line.startswith("\t"):
            lines.append((commit, line[1:]))
            commit = None
    return lines
