"""Go."""

import posixpath
import re

from agentflow.core.outcomes import TestResult, TestStatus
from agentflow.ecosystems.base import Ecosystem, Packages, Syntax, Tests, Toolchain
from agentflow.ecosystems.check_script import MAX_NAMES, CheckScript, Results
from agentflow.ecosystems.files import ProjectFiles
from agentflow.ecosystems.generated import Trait
from agentflow.ecosystems.modules import Modules
from agentflow.ecosystems.packages import URL, Download, DownloadRequest, InstallRequest
from agentflow.ecosystems.user import NATIVE_CONFIG

_STATUS: dict[str, TestStatus] = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}
_PACKAGE_LINE = re.compile(r"^(ok  |FAIL|\?   )\t(\S+).*$", re.M)
_TEST_LINE = re.compile(r"--- (PASS|FAIL|SKIP): (\S+) \([\d.]+s\)$", re.M)
_TEST_NAME = re.compile(r"::((?:Test|Example|Fuzz)\w*)(/|$)")
_REQUIREMENT = re.compile(r"^(?:require)?\s+(\w[\w./~-]*) (v[\w.+-]+)", re.M | re.A)
_REPLACEMENT = re.compile(r"=>\s*(\.\.?/\S*)")


def _detect(project: ProjectFiles) -> tuple[str, str] | None:
    return ("go test ./...", "go.mod") if "go.mod" in project.files else None


def _prepare(check: CheckScript) -> None:
    if check.wants_results:
        check.prepend("GOFLAGS", "-test.v")
    if tests := sorted({found[1] for name in check.only if (found := _TEST_NAME.search(name))}):
        chosen = f" -run=^({'|'.join(tests)})$" if len(tests) <= MAX_NAMES else ""
        check.prepend("GOFLAGS", f"-count=1{chosen}")  # Otherwise Go reuses a cached result.


def _read(check: CheckScript, log: str) -> list[Results]:
    pieces = _PACKAGE_LINE.split(log)
    if len(pieces) == 1:
        return []
    files = _test_files(check.project)
    results = {}
    for text, verdict, package in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=False):
        if verdict == "ok  " and not re.search(r"^PASS$", text, re.M) and package in files:
            return []  # The command turned off the list of tests that passed.
        found = {name: _STATUS[word] for word, name in _TEST_LINE.findall(text)}
        for name, status in found.items():
            file = files.get(package, {}).get(name.partition("/")[0])
            results[f"{package}::{name}"] = TestResult(status, file)
        crashed = "failed" not in found.values() or re.search(r"^panic: ", text, re.M)
        if verdict == "FAIL" and crashed:
            results[package] = TestResult("failed", whole=True)
    return [results]


def _test_files(project: ProjectFiles) -> dict[str, dict[str, str]]:
    """For each package that has tests, the file of each."""
    modules = [
        (manifest.removesuffix("go.mod"), name[1])
        for manifest in sorted(project.named("go.mod"), key=len, reverse=True)
        if (name := re.search(r'^module\s+"?([^\s"]+)', project.text(manifest), re.M))
    ]
    files: dict[str, dict[str, str]] = {}
    for file in project.named("*_test.go"):
        top, module = next((each for each in modules if file.startswith(each[0])), ("", ""))
        package = posixpath.dirname(f"{module}/{file.removeprefix(top)}")
        for test in re.findall(r"^func ((?:Test|Example|Fuzz)\w*)\(", project.text(file), re.M):
            files.setdefault(package, {})[test] = file
    return files


def _install(request: InstallRequest) -> str | None:
    project = request.project
    if project.read("vendor/modules.txt") or "require" not in project.text("go.mod"):
        return None
    if "go.work" in project.files or not (request.forced or request.manifest_changed):
        return "go mod download"
    # Unlike `go mod tidy`, this adds to go.mod and go.sum only what the build lacks.
    return "go mod download && go list -mod=mod -e -deps -test ./... >/dev/null"


def _sample_downloads(request: DownloadRequest) -> list[Download]:
    return [_download("rsc.io/quote", "v1.5.2")] if request.uses("go", "go.mod") else []


def _declared_downloads(request: DownloadRequest) -> list[Download]:
    return [_download(*module) for module in _REQUIREMENT.findall(request.project.text("go.mod"))]


def _download(path: str, version: str) -> Download:
    # With `direct`, or as a private module, it would be fetched from the host in its own name.
    proxies = "$(go env GOPROXY | sed 's/direct/off/g')"
    return Download(
        f'GONOPROXY=none GOVCS=*:off GOPROXY="{proxies}" go mod download {path}@{version}'
    )


def _find_import(modules: Modules, importer: str, name: str) -> str | None:
    """An import names a folder, after the module's own name, which is not one."""
    parts = name.split("/")
    tails = ("/".join(parts[start:]) for start in range(1, len(parts)))
    return next((f"{tail}/" for tail in tails if tail in modules.paths), None)


ECOSYSTEM = Ecosystem(
    name="go",
    suffixes=[".go"],
    generated={"vendor": Trait.UNTESTED | Trait.OUTPUT_NAME, "coverage.out": Trait.LIKELY_OUTPUT},
    tests=Tests(
        detect=_detect,
        prepare=_prepare,
        read=_read,
        none_found="matched no packages",
        not_installed=r"(?:no required module provides|module providing) package (\S+)",
        added_lines=r"(=== (RUN|PAUSE|CONT) | *--- PASS: ).*",
    ),
    packages=Packages(
        manifests=["go.mod", "go.sum", "go.work"],
        lock_files=["go.sum"],
        project_files=["go.mod"],  # `./...` leaves out the modules below, so none is a member.
        local_dependencies=lambda project: _REPLACEMENT.findall(project.text("go.mod")),
        install=_install,
        plain_install="go +mod +download",
        index_urls=lambda _, setup: re.findall(rf"(?i)GOPROXY\w*={URL}", setup),
        sample_downloads=_sample_downloads,
        declared_downloads=_declared_downloads,
    ),
    toolchain=Toolchain(
        passed_variables="GO(ROOT|FLAGS|PROXY|PRIVATE|NOPROXY|NOSUMDB|SUMDB|TOOLCHAIN)",
        index_variables="GOPROXY",
        offline_error="disabled by GOPROXY=off",
        caches={"GOMODCACHE": "go-modules", "GOCACHE": "go-build"},
        settings_files=lambda user: [(user.native_config / "go/env", f"{NATIVE_CONFIG}/go/env")],
        installation_markers=["pkg/tool"],
    ),
    syntax=Syntax(
        grammars={".go": "go.language"},
        import_nodes=["import_declaration"],
        read_imports=re.compile(r'"([\w./-]+)"').findall,
        module_name=lambda path: posixpath.dirname(path) or ".",
        find_import=_find_import,
        assertion_comment="Output:",
    ),
)
