"""What a sandbox gets of the user's Maven and Gradle: their settings and their downloads."""

import re
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from agentflow.ecosystems.base import Toolchain
from agentflow.ecosystems.user import UserEnvironment, WorktreeEnvironment

SCRIPTS = Path(__file__).with_name("scripts")
# A login may have any name among properties, so only what is known to hold none is copied.
_PUBLIC_ELEMENTS = re.compile(
    r"/(offline|mirrors|activeProfiles|pluginGroups|toolchain)(/.*)?|/servers(/server)?"
    r"|/servers/server/(id|username|password)"
    r"|/profiles(/profile(/(id|activation|repositories|pluginRepositories)(/.*)?)?)?"
)
_JAVA_HOME = re.compile(r"""^(?:export +)?JAVA_HOME=(["']?)(.+?)\1(?: +#.*)?\s*$""", re.M)
_PUBLIC_PROPERTY = re.compile(
    r"^[ \t]*(?:(?:org\.gradle|kotlin)\.(?!project\.).*|[\w.]+ *= *(?:true|false)\s*)$", re.M
)
_LOGIN = re.compile(r"token|passw|secret|auth|credential|username|key", re.I)
# A mirror with the repository's own id keeps a mirror of everything from replacing it.
_USER_REPOSITORY = """<settings>
<mirrors><mirror><id>user</id><mirrorOf>user</mirrorOf><url>{url}</url></mirror></mirrors>
<profiles><profile><id>agentflow</id>
<activation><activeByDefault>true</activeByDefault></activation>
<repositories><repository>{repository}</repository></repositories>
<pluginRepositories><pluginRepository>{repository}</pluginRepository></pluginRepositories>
</profile></profiles></settings>"""
_REPOSITORY = """<id>user</id><url>{url}</url>
<releases><checksumPolicy>ignore</checksumPolicy></releases>
<snapshots><checksumPolicy>ignore</checksumPolicy></snapshots>"""


def _gradle_home(user: UserEnvironment) -> Path:
    return user.path("GRADLE_USER_HOME", user.home / ".gradle")


def _public_xml(text: str) -> ElementTree.Element:
    def prune(element: ElementTree.Element, path: str) -> None:
        element.tag, element.attrib = element.tag.rpartition("}")[2], {}
        if "://" in (element.text or ""):
            element.text = f"{element.text} "  # The search for index hosts stops at a space.
        for child in list(element):
            below = f"{path}/{child.tag.rpartition('}')[2]}"
            prune(child, below)
            # A password that names a variable is let in with `sandbox.env`.
            login = child.tag == "server" and not re.fullmatch(
                r"\s*\$\{env\.\w+\}\s*", child.findtext("password", "")
            )
            if login or not _PUBLIC_ELEMENTS.fullmatch(below):
                element.remove(child)

    try:
        root = ElementTree.fromstring(text.strip())
    except ElementTree.ParseError:
        return ElementTree.Element("settings")
    prune(root, "")
    return root


def _maven_settings(repository: Path, text: str) -> str:
    """Add the user's local repository to the settings as a remote one, which Maven only reads."""
    root, url = _public_xml(text), escape(repository.as_uri())
    added = _USER_REPOSITORY.format(url=url, repository=_REPOSITORY.format(url=url))
    for section in ElementTree.fromstring(added) if repository.is_dir() else ():
        if (known := root.find(section.tag)) is None:
            root.append(section)
        else:
            known.extend(section)
    return _xml_text(root)


def _xml_text(root: ElementTree.Element) -> str:
    return ElementTree.tostring(root, "unicode", short_empty_elements=False)


def _settings_files(user: UserEnvironment) -> list[tuple[Path, str]]:
    maven, gradle = user.home / ".m2", _gradle_home(user)
    # Where there are no settings, the user's repository must still be named.
    source = maven / "settings.xml" if (maven / "settings.xml").is_file() else Path("/dev/null")
    own = (
        gradle / "gradle.properties",
        *gradle.glob("init.gradle*"),
        *gradle.glob("init.d/*.gradle*"),
    )
    return [
        (maven / "toolchains.xml", ".m2/toolchains.xml"),
        *((file, f".gradle/settings/{file.relative_to(gradle)}") for file in own),
        *([(source, ".m2/user-settings.xml")] if maven.is_dir() else []),
    ]


def _public_part(user: UserEnvironment, place: str, text: str) -> str:
    if place.endswith("settings.xml"):
        return _maven_settings(user.home / ".m2/repository", text)
    if place.endswith(".xml"):
        return _xml_text(_public_xml(text))
    if place.endswith(".properties"):
        return "\n".join(_PUBLIC_PROPERTY.findall(text))
    return "" if _LOGIN.search(text) else text


def _user_variables(user: UserEnvironment) -> dict[str, str]:
    """`~/.mavenrc` is a script and may hold secrets, so only the JDK that it names is taken."""
    with suppress(OSError):
        if found := _JAVA_HOME.findall((user.home / ".mavenrc").read_text("utf-8-sig", "replace")):
            path = re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/)", lambda _: str(user.home), found[-1][1])
            return {"AGENTFLOW_MAVEN_JDK": path} if Path(path, "bin/java").is_file() else {}
    return {}


def _prepare_home(home: Path, cache: Path) -> None:
    (home / ".mavenrc").write_text('. "$AGENTFLOW_JVM_SCRIPTS/mavenrc"\n')
    for place in (".m2/repository", ".m2/wrapper", ".gradle/shared"):
        shared = cache / "jvm" / place.rpartition("/")[2]
        shared.mkdir(parents=True, exist_ok=True)
        (home / place).parent.mkdir(exist_ok=True)
        (home / place).symlink_to(shared)


def _worker_variables(worktree: WorktreeEnvironment) -> dict[str, str]:
    no_daemon = "-Dorg.gradle.daemon=false -Dkotlin.compiler.execution.strategy=in-process"
    variables = {"GRADLE_OPTS": f"{worktree.variables.get('GRADLE_OPTS', '')} {no_daemon}".strip()}
    if not worktree.sandboxed:
        return variables
    gradle = _gradle_home(worktree.user)
    if (gradle / "caches/modules-2").is_dir():
        variables["GRADLE_RO_DEP_CACHE"] = str(gradle / "caches")
    return variables | {
        # Gradle asks for a lock over the loopback, so two sandboxes cannot share this folder.
        "GRADLE_USER_HOME": str(worktree.folder / ".gradle/home"),
        "AGENTFLOW_JVM_SCRIPTS": str(SCRIPTS),
        "AGENTFLOW_USER_MAVEN": str(worktree.user.home / ".m2"),
        "AGENTFLOW_USER_GRADLE": str(gradle),
    }


TOOLCHAIN = Toolchain(
    passed_variables=r"JAVA_HOME\w*|ANDROID_(HOME|SDK_ROOT)|MVNW_REPOURL",
    index_variables="MVNW_REPOURL",
    offline={"AGENTFLOW_JVM_OFFLINE": "1"},
    version_managers={"SDKMAN_DIR": ".sdkman", "JENV_ROOT": ".jenv"},
    worker_variables=_worker_variables,
    user_variables=_user_variables,
    own_files=[SCRIPTS],
    settings_files=_settings_files,
    public_part=_public_part,
    prepare_home=_prepare_home,
    user_libraries=[
        *(".m2/repository", ".m2/wrapper/dists"),
        *(".gradle/caches/modules-2", ".gradle/wrapper/dists"),
    ],
)
