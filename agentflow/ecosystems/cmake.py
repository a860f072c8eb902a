"""C and C++, with CMake and CTest."""

import hashlib
import os
import re
import shlex
from posixpath import basename, splitext

from agentflow.core.outcomes import TestResult, TestStatus
from agentflow.ecosystems.base import Ecosystem, Packages, RunnerSettings, Syntax, Tests, Toolchain
from agentflow.ecosystems.check_script import CheckScript, Results, numbered
from agentflow.ecosystems.files import ProjectFiles
from agentflow.ecosystems.generated import Trait
from agentflow.ecosystems.packages import InstallRequest

_FOLDER = ".cmake-build"
_BUILD = f"cmake --build {_FOLDER}"
_CTEST = f"ctest --test-dir {_FOLDER} --output-on-failure"
_BUILD_FAILED = "Not all targets could be built."
_SCRIPTS = ("CMakeLists.txt", "*.cmake")
_SOURCES = ("*.c", "*.cc", "*.cpp", "*.cxx")
# These are kept between checks: object files with their dependency lists, and what was downloaded.
# All else is made again, so that no cached option, program or generated file can be out of date.
_KEPT = ("*/CMakeFiles/*.dir/*", "*/.ninja_*", "*/_deps/*-src*", "*/_deps/*-subbuild*", "*/fc-*")
_FETCHES = re.compile(r"FetchContent_Declare|CPM(Add|Find)Package", re.I)
_OPTION = re.compile(r"option\s*\(\s*([\w${}]+)\s+\"[^\"]*\"\s*([^\s)]*)", re.I)
_CONDITION = re.compile(r"\bif\s*\(\s*(\w+)\s*\)", re.I)
_DECLARED = re.compile(r"(?:option|\bset)\s*\(\s*(\w+)", re.I)
_TEST_OPTION = re.compile(
    r"(?!.*(DISABLE|SKIP|NO_|WITHOUT|INSTALL|FUZZ|PERF|BENCH))"
    r"([^_]+_|(\w+_)?(BUILD|ENABLE|WITH)_?)?(UNIT_?)?TEST(S|ING)?",
    re.I,
)
_TEST_CALL = re.compile(
    r"\b(add_test|set_tests_properties)\s*\(\s*(?:NAME\s+)?([^\s)]+)(?:\"[^\"]*\"|[^\")])*\)", re.I
)
_TEST_LINE = re.compile(r"^ *\d+/\d+ Test +#\d+: (.+?) \.*(?:   |\*\*\*)(\w.*?) +[\d.]+ sec$", re.M)
_STATUS: dict[str, TestStatus] = {
    "Passed": "passed",
    "Skipped": "skipped",
    "Not Run (Disabled)": "skipped",
}


def _code(project: ProjectFiles, *paths: str) -> str:
    return re.sub(r"(?m)^\s*#.*", "", project.text(*paths))


def _detect(project: ProjectFiles) -> tuple[str, str] | None:
    if not re.search(r"(?i)\bproject\s*\(", _code(project, "CMakeLists.txt")):
        return None
    code = _code(project, *project.named(*_SCRIPTS))
    if not re.search(r"(?i)\benable_testing\s*\(|\binclude\s*\(\s*CTest\s*\)", code):
        return None
    return f"{_configure(project)} && {_BUILD} && {_CTEST}", "CMakeLists.txt"


def _configure(project: ProjectFiles) -> str:
    """Many projects build their tests only if an option is turned on."""
    code = _code(project, "CMakeLists.txt", *sorted(filter(_is_module, project.files)))
    name = re.search(r"(?i)\bproject\s*\(\s*\"?(\w+)", code)
    code = code.replace("${PROJECT_NAME}", name[1] if name else "")
    off = [option for option, default in _OPTION.findall(code) if default.upper() != "ON"]
    off += {*_CONDITION.findall(code)} - {*_DECLARED.findall(code)}
    chosen = {one for one in off if re.fullmatch(r"\w+", one) and _TEST_OPTION.fullmatch(one)}
    if "BUILD_TESTING" in code:
        chosen.add("BUILD_TESTING")
    return " ".join([f"cmake -S . -B {_FOLDER}", *(f"-D{one}=ON" for one in sorted(chosen))])


def _is_module(path: str) -> bool:
    return bool(re.fullmatch(r"(?i)(cmake/)?[^/]+\.cmake", path))


def _prepare(check: CheckScript) -> None:
    configure, found, rest = check.command.partition(f" && {_BUILD} && {_CTEST}")
    if not found or rest:
        return
    # A new header can take the place of another without the compiler's dependency lists changing.
    headers = hashlib.sha256(repr(check.project.named("*.h", "*.h[hpx]*", "*.in*")).encode())
    stamp = f"{_FOLDER}/headers-{headers.hexdigest()[:16]}"
    kept = " ".join(f"! -path '{glob}'" for glob in _KEPT)
    check.lines += [
        f"mkdir -p {_FOLDER}",
        f"[ -e {stamp} ] || find {_FOLDER} -name '*.o' -delete",
        f"find {_FOLDER} {kept} -mindepth 1 \\( ! -type d -o -empty \\) -delete 2>/dev/null",
        f"touch {stamp}",
        f'export CMAKE_BUILD_PARALLEL_LEVEL="${{CMAKE_BUILD_PARALLEL_LEVEL:-{os.cpu_count()}}}"',
    ]
    if _FETCHES.search(_code(check.project, *check.project.named(*_SCRIPTS))):
        configure += " -DFETCHCONTENT_UPDATES_DISCONNECTED=ON"
    names = [name.removeprefix("ctest::") for name in check.selection]
    chosen = ""
    if names and all(name.startswith("ctest::") for name in check.selection):
        pattern = "|".join(re.sub(r"\W", ".", name, flags=re.A) for name in names)
        chosen = f" -R {shlex.quote(f'^({pattern})$')}" if pattern.isascii() else ""
    # One target that does not compile must not hide the results of the others.
    build = f"{_BUILD} -- $([ -e {_FOLDER}/build.ninja ] && echo -k0 || echo -k)"
    check.command = (
        f"{configure} && if {build}; then {_CTEST}{chosen}; "
        f"else {_CTEST}{chosen}; echo {_BUILD_FAILED}; false; fi"
    )


def _read(check: CheckScript, log: str) -> list[Results]:
    lines = _TEST_LINE.findall(log)
    if not lines:
        return [{}] if "No tests were found!!!" in log and _BUILD_FAILED not in log else []
    files = _test_files(check.project)
    results = numbered(
        (f"ctest::{name}", TestResult(_STATUS.get(word, "failed"), files.get(_stem(name))))
        for name, word in lines
    )
    if _BUILD_FAILED in log:
        results["the build"] = TestResult("failed", whole=True)
    return [results]


def _test_files(project: ProjectFiles) -> dict[str, str]:
    """CTest knows no files. A test is usually named after its file, or by a macro in it."""
    files = {}
    for path in (path for path in project.named(*_SOURCES) if "test" in path.lower()):
        files[_stem(splitext(basename(path))[0])] = path
        text = project.text(path)
        names = map(".".join, re.findall(r"^TEST(?:_F)?\(\s*(\w+),\s*(\w+)", text, re.M))
        for name in (*names, *re.findall(r'^TEST_CASE\(\s*"([^"]+)"', text, re.M)):
            files[_stem(name)] = path
    return files


def _stem(name: str) -> str:
    return re.sub(r"^tests?_|_tests?$", "", name.replace("-", "_"))


def _restore(command: str, new: str, old: str) -> str:
    """Each call that declares an old test goes back to its old form, in its new place."""
    before: dict[tuple[str, str], list[str]] = {}
    for call in _TEST_CALL.finditer(old):
        before.setdefault((call[1].lower(), call[2]), []).append(call[0])

    def restored(call: re.Match[str]) -> str:
        known = before.get((call[1].lower(), call[2]), [])
        if ("add_test", call[2]) not in before or call[0].split() in map(str.split, known):
            return call[0]
        return known[0] if known else ""

    return _TEST_CALL.sub(restored, new)


def _install(request: InstallRequest) -> str | None:
    project = request.project
    fetches = _FETCHES.search(_code(project, *project.named(*_SCRIPTS)))
    return _configure(project) if fetches and _detect(project) else None


ECOSYSTEM = Ecosystem(
    name="cmake",
    suffixes=[".c", ".cc", ".cpp", ".cxx", ".h", ".hpp"],
    generated={
        "*.a *.so *.so.* *.dylib *.gcda *.gcno a.out": Trait.DISPOSABLE,
        "*.o": Trait.LIKELY_OUTPUT,
        _FOLDER: Trait.UNSEARCHED | Trait.CACHE | Trait.REUSED,
    },
    markers={"CMakeCache.txt": Trait.OUTPUT},
    tests=Tests(
        detect=_detect,
        prepare=_prepare,
        read=_read,
        stopped_early=f"^{_BUILD_FAILED}",
        not_installed=r"^\s*Could NOT find (\S+) \(missing.*\n(?=.*\n?Call Stack)"
        r'|Could not find a package configuration file provided by\s+"([^"]+)"',
        totals=r"\d+% tests passed",
    ),
    runner=RunnerSettings(
        files={"CTestCustom.cmake*": "ctest"},
        mixed_files={"CMakeLists.txt": "ctest"},
        restore=_restore,
    ),
    packages=Packages(
        manifests=_SCRIPTS,
        project_files=["CMakeLists.txt"],
        has_member=lambda project, folder: "CMakeLists.txt" in project.files,
        install=_install,
    ),
    toolchain=Toolchain(
        passed_variables="CC|CXX|(C|CXX|CPP|LD)FLAGS|PKG_CONFIG_PATH|SDKROOT"
        "|CMAKE_(PREFIX_PATH|GENERATOR|TOOLCHAIN_FILE|BUILD_TYPE|BUILD_PARALLEL_LEVEL)",
        caches={"CCACHE_DIR": "ccache"},
    ),
    syntax=Syntax(
        grammars={
            ".c": "c.language",
            **dict.fromkeys((".h", ".cc", ".cpp", ".cxx", ".hh", ".hpp"), "cpp.language"),
        },
        import_nodes=["preproc_include", "import_declaration"],
        read_imports=re.compile(r'["<]([\w./-]+)[">]').findall,
        module_name=lambda path: path,
    ),
)
