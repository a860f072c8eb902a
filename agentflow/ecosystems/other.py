"""Tools that serve many languages, and languages of which only a few file names are known."""

import re
from pathlib import Path

from agentflow.ecosystems.base import Ecosystem, Packages, RunnerSettings, Tests, Toolchain
from agentflow.ecosystems.generated import Trait
from agentflow.ecosystems.user import UserEnvironment, WorktreeEnvironment

# The source files of languages of which nothing else is known.
OTHER_CODE = re.compile(
    r"\.(bash|bats|clj[cs]?|cr|d|dart|el|elm|erl|exs?|f90|fs|gleam|groovy|hs|jl|lisp|lua|ml?|nim"
    r"|pl|ps1|[rR]|rkt|scala|scm|sol|t|tcl|zig|zsh)$"
)
_ENV_TABLE = re.compile(
    r"^[ \t]*(?:\[+ *(?:env|vars)\b.*\n?(?:(?![ \t]*\[).*\n?)*|env *[.=].*)", re.M
)


def _settings_files(user: UserEnvironment) -> list[tuple[Path, str]]:
    """The files in which asdf and mise keep the user's default versions."""
    mise = user.path("MISE_CONFIG_DIR", user.config / "mise")
    return [
        (user.home / ".tool-versions", ".tool-versions"),
        (user.path("ASDF_CONFIG_FILE", user.home / ".asdfrc"), ".asdfrc"),
        (user.path("MISE_GLOBAL_CONFIG_FILE", mise / "config.toml"), ".config/mise/config.toml"),
        *((file, f".config/mise/conf.d/{file.name}") for file in mise.glob("conf.d/*.toml")),
    ]


def _without_variables(place: str, text: str) -> str:
    """mise's `[env]` is like a shell's profile, and may hold a secret under any name."""
    return _ENV_TABLE.sub("", text) if "mise/" in place else text


def _mise_variables(worktree: WorktreeEnvironment) -> dict[str, str]:
    """mise trusts a file by its path. A worker's commands run the project's code in any case."""
    variables = worktree.variables
    if "MISE_DATA_DIR" not in variables and "mise/" not in variables.get("PATH", ""):
        return {}
    trusted = [variables.get("MISE_TRUSTED_CONFIG_PATHS"), str(worktree.folder)]
    # Above the worktree, it would fail on files that Landlock lets it find but not read.
    ceiling = {"MISE_CEILING_PATHS": str(worktree.folder.parent)} if worktree.sandboxed else {}
    return {"MISE_TRUSTED_CONFIG_PATHS": ":".join(filter(None, trusted)), **ceiling}


ECOSYSTEM = Ecosystem(
    name="other",
    suffixes=[".php", ".swift", ".sh", ".vue", ".svelte"],
    generated={
        ".aider* .DS_Store .idea .*.sw[m-p] *~ .#* #*#": Trait.CACHE,
        ".aider.conf.yml .aiderignore .aider.model.*": Trait.HANDWRITTEN,
        "_": Trait.BYPRODUCT,  # husky's own folder.
        "*.log *.log.* *.cache *.pid *.tmp *.mo *.sqlite *.sqlite3 *.sqlite*-wal": Trait.DISPOSABLE,
        "coverage coverage[-_.]* junit*.xml test-results playwright-report": Trait.DISPOSABLE,
        "lcov.info": Trait.LIKELY_OUTPUT,
        "_build _site site deps .cache": Trait.OUTPUT_NAME,
    },
    markers={"CACHEDIR.TAG": Trait.UNSEARCHED | Trait.OUTPUT},
    tests=Tests(totals=r".*\b\d+ passed", paths=r"_spec\.lua$", class_suffixes=[".php"]),
    runner=RunnerSettings(
        files={"phpunit.xml*": "", "justfile": "just"},
        hook_files=r"\.pre-commit-config\.ya?ml|\.?lefthook(-local)?(\.\w+|/.*)",
        interpreters="(?:ba|z|da)?sh|perl|php",
    ),
    packages=Packages(manifests=["*.lock", "composer.json"]),
    toolchain=Toolchain(
        version_managers={
            "ASDF_DATA_DIR": ".asdf",
            "MISE_DATA_DIR": ".local/share/mise",
            "PLAYWRIGHT_BROWSERS_PATH": ".cache/ms-playwright",
        },
        passed_variables=r"(ASDF|MISE)_\w+_VERSION|ASDF_DIR|MISE_ENV",
        worker_variables=_mise_variables,
        user_libraries=[".tool-versions"],  # asdf finds it on its way up from a worktree.
        settings_files=_settings_files,
        without_variables=_without_variables,
        linked_versions=["installs/*/*"],  # `mise link` makes them.
    ),
)
