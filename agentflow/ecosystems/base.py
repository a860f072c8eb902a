"""What an ecosystem can tell agentflow. Every field but its name is optional.

To start a new one, copy `go.py`. `suffixes` and `Tests.detect` are enough to run a project's tests,
`Packages.install` installs its dependencies, and `Tests.read` compares its results test by test.

Each function sees one project, as if its folder were the repository's top. Commands run in that
folder. `$AGENTFLOW_TOOLS` is a folder of the shell's own for programs that a setup fetches, such
as a package manager, and its `bin` is on PATH.

A field of type `Regex` that is left empty matches nothing. A key of type `Globs` holds one or more
patterns for a file's name, with spaces between them.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from posixpath import splitext

from agentflow.ecosystems.check_script import CheckScript, Results
from agentflow.ecosystems.files import ProjectFiles
from agentflow.ecosystems.generated import Trait
from agentflow.ecosystems.modules import Modules
from agentflow.ecosystems.packages import Download, DownloadRequest, InstallRequest
from agentflow.ecosystems.user import UserEnvironment, WorktreeEnvironment

Regex = str
Globs = str
Variables = Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class Tests:
    """How the tests are found, run and read."""

    # Returns the command that runs a project's tests, and the file that shows it.
    detect: Callable[[ProjectFiles], tuple[str, str] | None] = lambda project: None
    # The same for a script or rule of the project's own, where `detect` can only guess. It is
    # preferred unless, on the base, it fails before it reports any test.
    own_runner: Callable[[ProjectFiles], tuple[str, str] | None] = lambda project: None
    # `prepare` and `read` are called for every check, since any command may start the runner.
    prepare: Callable[[CheckScript], None] = lambda check: None
    # Is given what the check printed. It returns all results of each runner, or None.
    read: Callable[[CheckScript, str], Iterable[Results | None]] = lambda check, log: ()
    none_found: Regex = ""  # What the runner prints when there are no tests.
    stopped_early: Regex = ""  # What it prints when it leaves tests out after a failure.
    # What is printed for a missing package, or for what a setup generates. A group holds its name.
    not_installed: Regex = ""
    no_service: Regex = ""  # What code prints that cannot reach a service, or lacks its address.
    missing_variable: Regex = ""  # What it prints for an unset variable. A group holds the name.
    # The names, without Error or Exception, of what wrong or unfinished code usually raises.
    code_errors: Regex = ""
    setup_errors: Regex = ""  # The names of errors that point to the setup and end in neither.
    totals: Regex = ""  # The start of the line that ends its list of tests.
    added_lines: Regex = ""  # Lines that it prints only because of `prepare`.

    paths: Regex = ""  # Test files that the usual names, such as `tests/`, do not cover.
    class_suffixes: Sequence[str] = ()  # Of files that a JUnit report names as `package.Class`.
    # Whether a result of this name shows its file to be a test file, and not code with tests in it.
    is_in_test_file: Callable[[str], bool] = lambda name: True
    # Where tests lie in the files of the code: returns a file's code, and its tests.
    split_source: Callable[[bytes], tuple[bytes, bytes]] | None = None
    # Returns a file's new source with the documentation tests of its old source.
    with_old_doctests: Callable[[bytes, bytes], bytes] | None = None
    # Is given a source file's path and text. Returns the files that it includes as documentation.
    included_docs: Callable[[str, str], list[str]] | None = None
    # Like `with_old_doctests`, for such a file.
    with_old_included_doctests: Callable[[bytes, bytes], bytes] = lambda new, old: new


@dataclass(frozen=True, kw_only=True)
class RunnerSettings:
    """The files that decide how the tests are run. A change to them must not hide a failure."""

    # Maps file names to the program that a check must use for them to count, or to "" for any.
    files: Mapping[Globs, str] = field(default_factory=dict)
    # The same for files that hold other things too. Each key is one exact name.
    mixed_files: Mapping[str, str] = field(default_factory=dict)
    # Returns a mixed file's new text with the runner's part of its old text.
    restore: Callable[[str, str, str], str] = lambda command, new, old: new
    # Is given a command and the lines that it is known to run. Returns further such lines.
    called_lines: Callable[[str, str, ProjectFiles], list[str]] = lambda command, known, project: []
    hook_files: Regex = ""  # The ends of the paths of its commit hook managers' settings.
    # For each JSON manifest, the keys that say what the pre-commit hook does.
    hook_keys: Mapping[str, Sequence[str]] = field(default_factory=dict)
    interpreters: Regex = ""  # Programs whose first argument is a script.
    # Only for a task runner, which starts the tests of other ecosystems: all that it may run.
    recipes: Callable[[str, ProjectFiles], list[str]] | None = None


@dataclass(frozen=True, kw_only=True)
class Packages:
    """How dependencies are installed, and where they come from."""

    manifests: Sequence[str] = ()  # Globs. The setup runs again when such a file changes.
    lock_files: Sequence[str] = ()  # The names of those manifests that an installer writes.
    project_files: Sequence[str] = ()  # Globs. A subfolder with such a file is a project.
    # Whether a project in this subfolder is installed and tested with this one, as in a workspace.
    has_member: Callable[[ProjectFiles, str], bool] = lambda project, folder: False
    # Returns the folders that the project depends on by a relative path, such as `../kit`.
    local_dependencies: Callable[[ProjectFiles], list[str]] = lambda project: []
    # The paths of manifests that cannot be recognised by their names.
    other_manifests: Callable[[ProjectFiles], list[str]] = lambda project: []
    install_inputs: Sequence[str] = ()  # Globs of other files that shape what is installed.
    install: Callable[[InstallRequest], str | None] = lambda request: None
    # Returns shell lines that fail if a program which the command starts has to be installed.
    probes: Callable[[str], set[str]] = lambda command: set()
    # Returns the user's own setup command, with whatever must come before it.
    adapt_setup: Callable[[str, InstallRequest], str] = lambda command, request: command
    plain_install: Regex = ""  # A step of such a command that builds nothing from the source.
    # Whether an install builds something from the source, and whether it copies source folders.
    builds_source: Callable[[ProjectFiles], bool] = lambda project: False
    copies_source: Callable[[ProjectFiles], bool] = lambda project: False
    # Globs of paths that an install rewrites. If a project has committed them, that is undone.
    rewritten_paths: Sequence[str] = ()
    installs_in_worktree: bool = False  # If so, an install can be copied between worktrees.
    # An installer builds a folder again only if one of these files in it has a newer time.
    rebuild_triggers: Sequence[str] = ()

    index_files: Sequence[str] = ()  # A project's settings, in which each address is an index.
    index_manifests: Sequence[str] = ()  # Files that have such settings among other things.
    # Returns the indexes that a project and the user's setup command name in any other place.
    index_urls: Callable[[ProjectFiles, str], list[str]] = lambda project, setup: []
    # Downloads that show which hosts an index uses: of a well-known package, and of the project's.
    sample_downloads: Callable[[DownloadRequest], list[Download]] = lambda request: []
    declared_downloads: Callable[[DownloadRequest], list[Download]] = lambda request: []
    no_retries: Variables = field(default_factory=dict)  # Makes such a download fail at once.


@dataclass(frozen=True, kw_only=True)
class Toolchain:
    """What the ecosystem's programs need of the sandbox."""

    passed_variables: Regex = ""  # The user's variables that a sandbox gets.
    index_variables: Regex = ""  # Those that name an index. *INDEX* and *REGISTRY* always do.
    hidden_variables: Regex = ""  # Those that a worker does not get even without a sandbox.
    proxy_prefix: Regex = ""  # Comes before `proxy` or `https_proxy` in the user's variables.
    proxy_variables: Sequence[str] = ()  # They override a proxy in the package manager's settings.
    offline: Variables = field(default_factory=dict)  # Stops retries where there is no network.
    offline_error: Regex = ""  # What its programs print when they need the network and have none.
    missing_program_error: Regex = ""  # What its launcher prints for a program that it lacks.
    caches: Variables = field(default_factory=dict)  # Maps a variable to its cache subfolder.
    # The variable that points to each version manager, with its usual folder in the user's home.
    version_managers: Variables = field(default_factory=dict)
    linked_versions: Sequence[str] = ()  # Globs, in that folder, of links to other installations.
    program_folders: Sequence[str] = ()  # In the worktree. They come first on PATH.
    # Returns further variables for a worker's commands. `sandbox.env` overrides them.
    worker_variables: Callable[[WorktreeEnvironment], Variables] = lambda worktree: {}
    # Returns variables that make programs load the worktree's code and not the checkout's.
    redirect_code: Callable[[WorktreeEnvironment], Variables] = lambda worktree: {}
    own_files: Sequence[Path] = ()  # The files of agentflow's that those variables point to.

    # Returns the user's settings files, weakest first, each with its place in a sandbox's home.
    settings_files: Callable[[UserEnvironment], list[tuple[Path, str]]] = lambda user: []
    # Is given such a file's place and text. Returns the part that a sandbox may have, for a format
    # whose credentials cannot be recognised line by line.
    public_part: Callable[[UserEnvironment, str, str], str] = lambda user, place, text: text
    # The same for the variables that a file sets. A file in `sandbox.read` keeps those.
    without_variables: Callable[[str, str], str] = lambda place, text: text
    merged_settings: Sequence[str] = ()  # Places whose format lets a later line override another.
    prepare_home: Callable[[Path, Path], None] = lambda home, cache: None
    user_programs: Callable[[UserEnvironment], list[Path]] = lambda user: []  # To add to PATH.
    # Returns variables from the user's settings files. A sandbox may read the software they name.
    user_variables: Callable[[UserEnvironment], Variables] = lambda user: {}
    user_libraries: Sequence[str] = ()  # Folders that a sandbox may read, from the user's home.
    secret_files: Sequence[str] = ()  # Files in an installation that may hold credentials.
    installation_markers: Sequence[str] = ()  # Beside `bin`, they show that the folder is software.
    package_folders: Sequence[str] = ()  # A program that lies in such a folder needs all of it.
    # Returns the folder of the programs that an environment was made from.
    base_programs: Callable[[Path], Path | None] = lambda environment: None


@dataclass(frozen=True, kw_only=True)
class Syntax:
    """How source files are parsed, for the repository map and to see what an edit did to tests."""

    # By suffix. "name.function" stands for that function of the package `tree_sitter_name`.
    grammars: Mapping[str, str] = field(default_factory=dict)
    unreadable_suffixes: tuple[str, ...] = ()
    import_nodes: Sequence[str] = ()  # The types of the nodes that may import something.
    # Returns what such a node imports, with "/" between parts. A relative name begins with ".".
    read_imports: Callable[[str], list[str]] = lambda text: []
    module_name: Callable[[str], str] = lambda path: splitext(path)[0]
    # Is given the path of the importing file and the imported name. Returns the path that it means.
    find_import: Callable[[Modules, str, str], str | None] = Modules.find
    test_attribute: Regex = ""  # Marks the definition that follows it as a test.
    import_call: Regex = ""  # A statement that imports, though the grammar does not call it so.
    harmless_statement: Regex = ""  # Adding one to a test file cannot affect an old test.
    assertion_comment: Regex = ""  # A comment that a test's output is compared with.


@dataclass(frozen=True, kw_only=True)
class Ecosystem:
    name: str
    suffixes: Sequence[str] = ()  # Of its source files.
    tests: Tests = Tests()
    runner: RunnerSettings = RunnerSettings()
    packages: Packages = Packages()
    toolchain: Toolchain = Toolchain()
    syntax: Syntax = Syntax()

    # What its tools generate. An OUTPUT glob may also match a path, and then starts with "*/".
    generated: Mapping[Globs, Trait] = field(default_factory=dict)
    # Files by which a tool marks a folder of any name as its own.
    markers: Mapping[str, Trait] = field(default_factory=dict)
    # A folder's name, then the files beside it, and the words in them, that make it likely output.
    output_folders: Mapping[str, Mapping[str, Regex]] = field(default_factory=dict)
    # It recognises output by any other sign.
    is_output_folder: Callable[[Path], bool] = lambda folder: False
    is_build_cache: Callable[[Path], bool] = lambda folder: False  # It has the trait REUSED.
    # Returns what must go from such a cache when a source file is deleted.
    stale_outputs: Callable[[Path], list[Path]] = lambda folder: []
