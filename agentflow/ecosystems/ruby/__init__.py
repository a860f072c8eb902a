"""Ruby, with Bundler, Rake, RSpec, Minitest and test-unit."""

import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from agentflow.core.outcomes import TestResult, TestStatus
from agentflow.ecosystems.base import Ecosystem, Packages, RunnerSettings, Syntax, Tests, Toolchain
from agentflow.ecosystems.check_script import CheckScript, Results, file_of, numbered
from agentflow.ecosystems.files import ProjectFiles
from agentflow.ecosystems.generated import Trait
from agentflow.ecosystems.packages import URL, Download, DownloadRequest, InstallRequest
from agentflow.ecosystems.user import UserEnvironment, WorktreeEnvironment

_LOCKS = {"Gemfile": "Gemfile.lock", "gems.rb": "gems.locked"}
_RAKEFILES = ("Rakefile", "rakefile", "Rakefile.rb")
_TEST_TASK = re.compile(
    r"""TestTask\.(new|create)(\(?\s*(:test|["']test["']|test:))?\)?\s*(do\b|\{|$|=>|\[|:\w)"""
    r"""|^\s*task\W+test\b(?!:\w)|\bHoe\.spec""",
    re.M,
)
_TEST_FILE = re.compile(r"(tests?|spec)/(.*/)?(tests?|test_.+|.+_test|.+_spec|spec_.+|tc_.+)\.rb")
_TEST_GLOBS = ("test", "tests", "test_*", "*_test", "*_spec", "spec_*", "tc_*")
_DEPENDENCY = re.compile(
    r"""^[^#\n]*add_(?:\w+_)?dependency\W+(\w[\w.-]*)["'>](?:[\w.]*, *\[?["']([^"'#]+))?""", re.M
)
_STATUS: dict[str, TestStatus] = {"passed": "passed", "skipped": "skipped"}
_USER_GEMS = (".gem/ruby", ".local/share/gem/ruby")
# Bundler stores a login under the name of its host, so only known settings are copied.
_PUBLIC_SETTING = re.compile(r"^\"?BUNDLE_(?:MIRROR__|BUILD__|FORCE_RUBY|SSL_CA_CERT).*\n?", re.M)


def _gemfile(project: ProjectFiles) -> str | None:
    return next((name for name in _LOCKS if name in project.files), None)


def _gemspecs(project: ProjectFiles) -> list[str]:
    return [path for path in project.named("*.gemspec") if "/" not in path]


def _test_files(project: ProjectFiles) -> list[str]:
    return [path for path in project.named("*.rb") if _TEST_FILE.fullmatch(path)]


def _uses_rspec(project: ProjectFiles) -> bool:
    """A file named `*_spec.rb` is not enough, since Minitest has specs too."""
    specs = [path for path in _test_files(project) if path.endswith("_spec.rb")]
    helpers = project.text(*specs[:5], "spec/spec_helper.rb", "spec/helper.rb")
    in_spec = any(path.startswith("spec/") for path in specs)
    return in_spec and (".rspec" in project.files or not re.search("minitest/|maxitest", helpers))


def _command(project: ProjectFiles, line: str, shown_by: str) -> tuple[str, str]:
    gemfile = _gemfile(project)
    return f"bundle exec {line}" if gemfile else line, gemfile or [*_gemspecs(project), shown_by][0]


def _detect(project: ProjectFiles) -> tuple[str, str] | None:
    if not (files := _test_files(project)):
        return None
    if _uses_rspec(project):
        return _command(project, "rspec", files[0])
    if "bin/rails" in project.files and "config/application.rb" in project.files:
        return _command(project, "ruby bin/rails test", files[0])
    folders = sorted({path.partition("/")[0] for path in files})
    glob = f"{{{','.join(folders)}}}/**/{{{','.join(_TEST_GLOBS)}}}.rb"
    load = f'Dir["{glob}"].sort.each {{ |file| require "./#{{file}}" }}'
    return _command(project, f"ruby -I{':'.join(['lib', *folders])} -e '{load}'", files[0])


def _own_runner(project: ProjectFiles) -> tuple[str, str] | None:
    if _uses_rspec(project) or not _TEST_TASK.search(project.text(*_RAKEFILES).replace("\r", "")):
        return None
    return _command(project, "rake test", "Rakefile") if project.named("*.rb") else None


def _prepare(check: CheckScript) -> None:
    scratch = shlex.quote(str(check.scratch))
    for lock in (lock for lock in _LOCKS.values() if lock in check.project.files):
        # Even `bundle exec` adds this machine's platform to the lock file.
        saved, path = f"{scratch}/{lock}", shlex.quote(str(check.folder / lock))
        restore = shlex.quote(f"cmp -s {saved} {path} || cp {saved} {path}")
        check.lines.append(f"cp {path} {saved} && trap {restore} EXIT")
    shim = str(check.scratch / "report.rb")  # RUBYOPT cannot hold a path with a space.
    if " " in shim or not (check.wants_results and check.project.named("*.rb")):
        return
    shutil.copyfile(Path(__file__).with_name("report.rb"), shim)
    check.prepend("RUBYOPT", f"-r{shim}")
    files = set(map(file_of, check.selection))
    chosen = [str(check.folder / file) for file in files if files <= {*check.project.files}]
    only = shlex.quote("\n".join(chosen))
    check.lines.append(f"export AGENTFLOW_RUBY_REPORTS={scratch} AGENTFLOW_RUBY_ONLY={only}")


def _read(check: CheckScript, log: str) -> Iterator[Results]:
    for report in filter(Path.is_file, sorted(check.scratch.glob("*.ruby"))):
        rows = re.findall(r"^(\w+)\t(.*)\t(.*)$", report.read_text("utf-8", "replace"), re.M)
        yield numbered(_result(check, *row) for row in rows)


def _result(check: CheckScript, word: str, path: str, name: str) -> tuple[str, TestResult]:
    if not name:
        return "outside of the tests", TestResult("failed", whole=True)
    file = check.relative(path) if check.relative(path) in check.project.files else None
    name = re.sub(r"0x[0-9a-f]{8,}", "0x", name)
    return f"{file or 'ruby'}::{name}", TestResult(_STATUS.get(word, "failed"), file)


def _probes(command: str) -> set[str]:
    programs = re.findall(r"(?<!bundle exec )(?<![\w./-])(rspec|rake)\b(?![./-])", command)
    return {f"command -v {program}" for program in programs}


def _install(request: InstallRequest) -> str | None:
    project = request.project
    if _gemfile(project):
        # The gems that are installed come first, so that a machine with no network works. A frozen
        # install would refuse a lock file from another platform, so the caller puts that back.
        return "{ bundle install --local --quiet 2>/dev/null || bundle install; }"
    declared = _DEPENDENCY.findall(project.text(*_gemspecs(project)))
    gems = {name: f"{name}:{version}" if version else name for name, version in declared}
    if request.probe_failed:
        gems = {probe.split()[-1]: probe.split()[-1] for probe in request.probes} | gems
    options = '--conservative --no-document --bindir "$AGENTFLOW_TOOLS/bin"'
    return f"gem install {options} {shlex.join(sorted(gems.values()))}" if gems else None


def _has_member(project: ProjectFiles, folder: str) -> bool:
    """A gem with no Gemfile of its own is installed by the one above it."""
    return bool(_gemfile(project)) and not any(f"{folder}/{n}" in project.files for n in _LOCKS)


def _local_dependencies(project: ProjectFiles) -> list[str]:
    return re.findall(r"""^[^#\n]*\bpath\W+?["'](\.\./[^"'#]+)""", project.text(*_LOCKS), re.M)


def _index_urls(project: ProjectFiles, setup: str) -> list[str]:
    return re.findall(rf"^[^#\n]*\bsource\W*?{URL}", project.text(*_LOCKS), re.M)


def _sample_downloads(request: DownloadRequest) -> list[Download]:
    uses = request.uses("gem|bundle", *_LOCKS, "*.gemspec")
    return [Download("gem fetch rake")] if uses else []


def _settings_files(user: UserEnvironment) -> list[tuple[Path, str]]:
    return [
        (user.config / "gem/gemrc", ".gemrc"),
        (user.home / ".gemrc", ".gemrc"),
        (user.path("BUNDLE_USER_CONFIG", user.home / ".bundle/config"), ".bundle/config"),
    ]


def _public_part(user: UserEnvironment, place: str, text: str) -> str:
    return text if place == ".gemrc" else "".join(_PUBLIC_SETTING.findall(text))


def _worker_variables(worktree: WorktreeEnvironment) -> dict[str, str]:
    """New gems go to our cache, and the user's are read where they are."""
    if not shutil.which("ruby", path=worktree.variables.get("PATH")):
        return {}
    given = [worktree.variables.get(name) for name in ("GEM_HOME", "GEM_PATH")]
    own = [str(path) for name in _USER_GEMS for path in (worktree.user.home / name).glob("*")]
    # A colon at the end stands for Ruby's own folders.
    folders = "".join(f"{path}:" for path in filter(None, [*given, *own]))
    return {"GEM_HOME": str(worktree.cache / "gems"), **({"GEM_PATH": folders} if folders else {})}


def _read_imports(text: str) -> list[str]:
    found = re.match(r"""require(_relative)?\(?\s*["']([^"'\s]+)["']""", text)
    return [("./" if found[1] else "") + found[2]] if found else []


ECOSYSTEM = Ecosystem(
    name="ruby",
    suffixes=[".rb"],
    generated={
        # Bundler writes one whenever it runs, and most gems commit none.
        " ".join(_LOCKS.values()): Trait.LIKELY_OUTPUT | Trait.INSTALLED,
        "*/vendor/bundle .rspec_status": Trait.OUTPUT,
    },
    is_build_cache=lambda folder: folder.parts[-2:] == ("vendor", "bundle"),
    tests=Tests(
        detect=_detect,
        own_runner=_own_runner,
        prepare=_prepare,
        read=_read,
        stopped_early=r"^\d+ examples?, .* occurred outside of examples",
        not_installed=r"cannot load such file -- (?!\.?/)([\w-]+)|Could not find gem '([\w.-]+)",
        code_errors="NotImplemented|Name|NoMethod|Type|Index|ZeroDivision|Argument",
        totals=r"\d+ (examples?|runs|tests), \d+ ",
        paths=r"_spec\.rb$",
        class_suffixes=[".rb"],
    ),
    runner=RunnerSettings(files={".rspec": "", " ".join(_RAKEFILES): "rake"}, interpreters="ruby"),
    packages=Packages(
        manifests=[*_LOCKS, *_LOCKS.values(), "*.gemspec"],
        lock_files=[*_LOCKS.values()],
        project_files=[*_LOCKS, "*.gemspec"],
        has_member=_has_member,
        local_dependencies=_local_dependencies,
        install=_install,
        probes=_probes,
        plain_install=r"bundle +install( +\S+)*",
        index_files=[".bundle/config"],
        index_urls=_index_urls,
        sample_downloads=_sample_downloads,
        no_retries={"BUNDLE_RETRY": "0"},
    ),
    toolchain=Toolchain(
        passed_variables=r"RBENV_VERSION|GEM_(HOME|PATH)|BUNDLE_(MIRROR|BUILD)__.+",
        index_variables="BUNDLE_MIRROR",
        hidden_variables="BUNDLE_GEMFILE",
        version_managers={"RBENV_ROOT": ".rbenv", "rvm_path": ".rvm"},
        worker_variables=_worker_variables,
        settings_files=_settings_files,
        public_part=_public_part,
        user_libraries=[*_USER_GEMS, "/Library/Ruby"],
        secret_files=["credentials"],
    ),
    syntax=Syntax(
        grammars={".rb": "ruby.language"}, import_nodes=["call"], read_imports=_read_imports
    ),
)
