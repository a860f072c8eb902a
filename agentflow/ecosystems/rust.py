"""Rust, with Cargo."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from posixpath import dirname, normpath, splitext

from tree_sitter import Node

from agentflow.core.outcomes import TestResult, TestStatus
from agentflow.ecosystems.base import Ecosystem, Packages, Syntax, Tests, Toolchain
from agentflow.ecosystems.check_script import CheckScript, Results, numbered
from agentflow.ecosystems.doctests import with_old_examples
from agentflow.ecosystems.files import ProjectFiles, is_inside, table
from agentflow.ecosystems.generated import Trait
from agentflow.ecosystems.modules import Modules, module_or_folder
from agentflow.ecosystems.packages import Download, DownloadRequest, InstallRequest
from agentflow.ecosystems.parser import parse, text_of

_GRAMMAR = "rust.language"
_STATUS: dict[str, TestStatus] = {"ok": "passed", "FAILED": "failed", "ignored": "skipped"}
_TARGET_LINE = re.compile(
    r"^ +(?:Running (?:unittests )?(\S+) \(.*/(\w+)-\w+\)|Doc-tests (\S+))$", re.M
)
_TEST_LINE = re.compile(r"^test (.+?)(?: - should panic)? \.\.\. (ok|FAILED|ignored)", re.M)
_TOTALS_LINE = re.compile(r"^test result: \w+\. (\d+) passed; (\d+) failed; (\d+) ignored", re.M)
_TEST_NAME = re.compile(r"\.rs::([\w:]+)$")
_TEST_ATTRIBUTE = r"#\[(\w+::)?test\b|#\[cfg\(test\)\]"
_DOC_START = re.compile(rb"/(/[/!]|\*[*!])")
_FENCED = re.compile(rb"(```|~~~)(.*?)\1", re.S)
_INCLUDED_DOC = re.compile(
    r'\bdoc\s*=\s*[\w:]*include_str!\(\s*(concat!\(\s*env!\("CARGO_MANIFEST_DIR"\),\s*)?"([^"]+)"'
)
_CRATE_NAME = re.compile(r"\w[\w-]*", re.A)
_PATH_DEPENDENCY = re.compile(r"""\bpath\s*=\s*["'](\.\./[^"']*)(?<!\.rs)["']""")


def _detect(project: ProjectFiles) -> tuple[str, str] | None:
    if "Cargo.toml" not in project.files:
        return None
    members = " --workspace" if "workspace" in project.document("Cargo.toml") else ""
    return f"cargo test{members} --no-fail-fast", "Cargo.toml"


def _prepare(check: CheckScript) -> None:
    check.lines.append("unset CARGO_TARGET_DIR")  # A shared one may hold another worktree's build.
    # Cargo reads no variable that selects tests, so only a plain command can be given them.
    tests = [found[1] for name in check.selection if (found := _TEST_NAME.search(name))]
    is_plain = re.fullmatch(r"cargo test( --[\w-]+)*", check.command)
    if is_plain and tests and len(tests) == len(check.selection):
        check.command += f" -- {' '.join(tests)}"


def _read(check: CheckScript, log: str) -> list[Results]:
    project, pieces = check.project, _TARGET_LINE.split(log)[1:]
    if not pieces:
        return []
    functions: dict[str, list[str]] = {}
    includers: dict[str, str] = {}
    for source in project.named("*.rs"):
        includers |= dict.fromkeys(_included_docs(source, project.text(source)), source)
        for function in re.findall(r"\bfn (\w+)", project.text(source)):
            functions.setdefault(function, []).append(source)
    results = []
    for start in range(0, len(pieces), 4):
        target, binary, documented, text = pieces[start : start + 4]
        unit = f"{binary} {target}" if target else f"{documented} doc-tests"
        found, totals = _TEST_LINE.findall(text), _TOTALS_LINE.findall(text)
        if totals and sum(int(count) for total in totals for count in total) != len(found):
            return []  # The tests' own output is mixed into the list.
        if not totals and re.search(r"^running \d+ test", text, re.M):
            results.append((unit, TestResult("failed", whole=True)))
        for name, word in found:
            if documented:
                name = re.sub(r" ?\(line \d+\)", "", name)
                file = _documented_source(project, normpath(name.split()[0]), includers)
            else:
                hints = {*_words(name)[:-1], *_words(unit)}
                sources = functions.get(name.rpartition("::")[2], [])
                file = max(sources, key=lambda f: _fit(hints, f), default=project.locate(target))
            results.append((f"{unit}::{name}", TestResult(_STATUS[word], file)))
    return [numbered(results)]


def _documented_source(project: ProjectFiles, path: str, includers: dict[str, str]) -> str | None:
    """rustdoc names the example of an included file after either file, depending on the edition."""
    whole = (doc for doc in includers if path.endswith(f"/{doc}"))  # The path may be absolute.
    file = project.locate(path) or max(whole, key=len, default=None)
    return file and includers.get(file, file)


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.replace("-", "_"))


def _fit(hints: set[str], file: str) -> tuple[int, int]:
    """How well a path fits a test's crate and modules. A crate's root file is the last resort."""
    words = set(_words(file)) - {"mod", "lib", "main"}
    return len(words & hints), -len(words - hints)


def _split_source(source: bytes) -> tuple[bytes, bytes]:
    code: list[bytes] = []
    tests: list[bytes] = []
    start, is_test = 0, False
    for node in parse(_GRAMMAR, source).children:
        is_test = is_test or bool(re.match(_TEST_ATTRIBUTE, text_of(node)))
        if node.type != "attribute_item" and "comment" not in node.type:
            (tests if is_test else code).append(source[start : node.end_byte])
            start, is_test = node.end_byte, False
    return b"".join([*code, b"\n"]), b"".join([*tests, b"\n"]) if tests else b""


def _with_old_doctests(new: bytes, old: bytes) -> bytes:
    return with_old_examples(
        new, old, lambda source: _doc_comments(parse(_GRAMMAR, source), b""), _examples
    )


def _with_old_included_doctests(new: bytes, old: bytes) -> bytes:
    return with_old_examples(new, old, lambda text: {b"": slice(0, len(text))}, _examples)


def _examples(doc: bytes) -> Iterator[bytes]:
    return (found[2] for found in _FENCED.finditer(doc))


def _included_docs(path: str, text: str) -> list[str]:
    crate = f"/{path}".rpartition("/src/")[0]
    return [
        normpath(f"{crate if from_crate else dirname(path)}/{name}".lstrip("/"))
        for from_crate, name in _INCLUDED_DOC.findall(text)
    ]


def _doc_comments(parent: Node, prefix: bytes) -> dict[bytes, slice]:
    """`///` documents the item that follows it, and `//!` the module that it is in."""
    docs: dict[bytes, slice] = {}
    outer: list[Node] = []
    for node in parent.named_children:
        if start := _DOC_START.match(node.text or b""):
            if start[0].endswith(b"!"):
                first = docs[prefix].start if prefix in docs else node.start_byte
                docs[prefix] = slice(first, node.end_byte)
            else:
                outer.append(node)
        elif node.type != "attribute_item" and "comment" not in node.type:
            # An `impl` block has no name, and is known by its trait and its type.
            fields = ("name",) if node.type != "impl_item" else ("trait", "type")
            parts = filter(None, map(node.child_by_field_name, fields))
            name = b" ".join([prefix, node.type.encode(), *(part.text or b"" for part in parts)])
            if outer:
                docs[name] = slice(outer[0].start_byte, outer[-1].end_byte)
            if (body := node.child_by_field_name("body")) and node.type != "function_item":
                docs.update(_doc_comments(body, name + b"::"))
            outer = []
    return docs


def _install(request: InstallRequest) -> str | None:
    project = request.project
    if not re.search(r"dependencies|\[workspace", project.text("Cargo.toml")):
        return None
    return "cargo fetch" if "Cargo.lock" in project.files else "cargo fetch && rm -f Cargo.lock"


def _has_member(project: ProjectFiles, folder: str) -> bool:
    """Cargo refuses a package below a workspace that is not a member, excluded or a workspace."""
    manifest = project.document("Cargo.toml")
    excluded = table(manifest, "workspace").get("exclude", ())
    apart = any(is_inside(folder, str(one).strip("./")) for one in excluded)
    own_workspace = "workspace" in project.document(f"{folder}/Cargo.toml")
    return "workspace" in manifest and not (apart or own_workspace)


def _sample_downloads(request: DownloadRequest) -> list[Download]:
    return [_download("itoa", None)] if request.uses("cargo", "Cargo.toml") else []


def _declared_downloads(request: DownloadRequest) -> list[Download]:
    found = []
    for name, about in table(request.project.document("Cargo.toml"), "dependencies").items():
        registry = table(about).get("registry")
        if _CRATE_NAME.fullmatch(name) and _CRATE_NAME.fullmatch(str(registry)):
            found.append(_download(name, registry))
    return found


def _download(name: str, registry: str | None) -> Download:
    source = f', registry = "{registry}"' if registry else ""
    manifest = '[package]\nname = "probe"\nversion = "0.0.0"\n[lib]\npath = "lib.rs"\n'
    manifest += f'[dependencies]\n{name} = {{ version = "*"{source} }}\n'
    fetch = "rm -f Cargo.lock; cargo fetch"
    return Download(f"echo {shlex.quote(manifest)} >Cargo.toml; {fetch}")


def _prepare_home(home: Path, cache: Path) -> None:
    """Cargo has one folder for its settings, which are private, and its cache, which is shared."""
    (home / ".cargo").mkdir(exist_ok=True)
    folders, locks = ("registry", "git"), (".package-cache", ".package-cache-mutate")
    for name in folders:
        (cache / "cargo" / name).mkdir(parents=True, exist_ok=True)
    for name in (*folders, *locks):
        (home / ".cargo" / name).symlink_to(cache / "cargo" / name)


def _is_target(path: Path) -> bool:
    return path.name == "target" and os.path.lexists(path / "CACHEDIR.TAG")


def _built_programs(path: Path) -> list[Path]:
    """Cargo links each program to a fixed name, and never removes one whose source is gone."""
    found = (*path.glob("*/*"), *path.glob("*/examples/*")) if _is_target(path) else ()
    return [each for each in found if each.is_file() and each.resolve() == each]


def _read_imports(text: str) -> list[str]:
    if module := re.fullmatch(r"(?:pub\S* )?mod (\w+);", text):
        return [f"./{module[1]}"]
    used = re.match(r"(?s)(?:pub\S* )?use (?:crate|super|self)::([\w:]*)(.*)", text)
    if not used:
        return []
    rests = re.findall(r"[{,]\s*([\w:]+)", used[2]) or [""]
    return [(used[1] + rest).strip(":").replace("::", "/") for rest in rests]


def _find_import(modules: Modules, importer: str, name: str) -> str | None:
    if not name.startswith("."):
        return modules.find(importer, name, members=2)
    return modules.inside(splitext(importer)[0], name) or modules.inside(dirname(importer), name)


ECOSYSTEM = Ecosystem(
    name="rust",
    suffixes=[".rs"],
    generated={
        "target": Trait.UNTESTED,
        ".cargo": Trait.REUSED,
        # Cargo writes one whenever it runs, and many libraries commit none.
        "Cargo.lock": Trait.LIKELY_OUTPUT,
    },
    output_folders={"target": {"Cargo.toml": ""}},
    is_build_cache=_is_target,
    stale_outputs=_built_programs,
    tests=Tests(
        detect=_detect,
        prepare=_prepare,
        read=_read,
        # With --no-fail-fast, Cargo goes on and counts the failed targets at the end.
        stopped_early=r"^error: test failed, to(?![\s\S]*^error: \d+ targets? failed:)",
        is_in_test_file=lambda name: False,
        split_source=_split_source,
        with_old_doctests=_with_old_doctests,
        included_docs=_included_docs,
        with_old_included_doctests=_with_old_included_doctests,
    ),
    packages=Packages(
        manifests=["Cargo.toml", "Cargo.lock"],
        lock_files=["Cargo.lock"],
        project_files=["Cargo.toml"],
        has_member=_has_member,
        local_dependencies=lambda project: _PATH_DEPENDENCY.findall(project.text("Cargo.toml")),
        install=_install,
        plain_install="cargo +fetch.*",
        index_files=[".cargo/config.toml", ".cargo/config"],
        sample_downloads=_sample_downloads,
        declared_downloads=_declared_downloads,
        no_retries={"CARGO_NET_RETRY": "0"},
    ),
    toolchain=Toolchain(
        passed_variables=r"RUSTUP_(TOOLCHAIN|AUTO_INSTALL)|RUSTFLAGS"
        r"|CARGO_(NET_OFFLINE|REGISTRIES_\w+_INDEX)",
        proxy_variables=["CARGO_HTTP_PROXY"],
        offline={"CARGO_NET_OFFLINE": "true"},
        offline_error="--offline was specified",
        version_managers={"RUSTUP_HOME": ".rustup"},
        settings_files=lambda user: [
            (user.path("CARGO_HOME", user.home / ".cargo") / "config.toml", ".cargo/config.toml")
        ],
        prepare_home=_prepare_home,
        secret_files=["credentials.toml"],
    ),
    syntax=Syntax(
        grammars={".rs": _GRAMMAR},
        import_nodes=["use_declaration", "mod_item"],
        read_imports=_read_imports,
        module_name=lambda path: module_or_folder(path, "mod"),
        find_import=_find_import,
        test_attribute=_TEST_ATTRIBUTE,
    ),
)
