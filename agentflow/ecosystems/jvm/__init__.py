"""Java, Kotlin, Scala and Groovy, with Maven and Gradle."""

import re
import shlex

from agentflow.ecosystems.base import Ecosystem, Packages, RunnerSettings, Syntax
from agentflow.ecosystems.files import ProjectFiles
from agentflow.ecosystems.generated import Trait
from agentflow.ecosystems.jvm.runners import GRADLE_FILES, TESTS, WRAPPERS, build_tool
from agentflow.ecosystems.jvm.settings import SCRIPTS, TOOLCHAIN
from agentflow.ecosystems.packages import Download, DownloadRequest, InstallRequest

_ENVIRONMENT = f". {shlex.quote(str(SCRIPTS / 'environment.sh'))}"
_REPOSITORY_URL = re.compile(
    r"<(?:pluginR|r)epository>(?:(?!epository>).)*?<url>\s*(https?://[^\s<]+)"
    r"""|\bmaven\s*[({][^}]*?["'](https?://[^\s"']+)""",
    re.S,
)
_SAMPLE_POM = (
    "<project><modelVersion>4.0.0</modelVersion><artifactId>sample</artifactId><parent>"
    "<groupId>org.apache</groupId><artifactId>apache</artifactId><version>23</version>"
    "</parent></project>"
)
_SAMPLE_BUILD = (
    "repositories { mavenCentral() }; configurations { sample };"
    'dependencies { sample "junit:junit:4.13.2" }; configurations.sample.files'
)


def _install(request: InstallRequest) -> str | None:
    if not (found := build_tool(request.project)):
        return None
    return shlex.join(["bash", str(SCRIPTS / "fetch.sh"), found[0], WRAPPERS[found[0]]])


def _adapt_setup(command: str, request: InstallRequest) -> str:
    return f"{_ENVIRONMENT}; {command}" if build_tool(request.project) else command


def _has_member(project: ProjectFiles, folder: str) -> bool:
    """A Gradle build owns the folders below it, but for those with settings of their own."""
    if (tool := build_tool(project)) and tool[0] == "gradle":
        apart = any(f"{folder}/{name}" in project.files for name in GRADLE_FILES[:2])
        named = re.search(rf"""["'](\./)?{re.escape(folder)}["']""", project.text(*GRADLE_FILES))
        return not apart or bool(named) or folder == "buildSrc"
    modules = re.findall(r"<(?:module|subproject)>\s*(?:\./)?([^<\s]+)", project.text("pom.xml"))
    return any(
        f"{folder}/".startswith(f"{one.removesuffix('pom.xml').rstrip('/')}/") for one in modules
    )


def _local_dependencies(project: ProjectFiles) -> list[str]:
    named = r"""(?:<relativePath>|<module>|includeBuild\W+)\s*(\.\./[^<"'\s]*)"""
    found = re.findall(named, project.text("pom.xml", *GRADLE_FILES))
    return [path.removesuffix("pom.xml").rstrip("/") for path in found]


def _index_urls(project: ProjectFiles, setup: str) -> list[str]:
    text = project.text("pom.xml", *GRADLE_FILES)
    text = re.sub(r"(?s)<!--.*?-->|<distributionManagement>.*?</distributionManagement>", "", text)
    wrappers = project.text(
        ".mvn/wrapper/maven-wrapper.properties", "gradle/wrapper/gradle-wrapper.properties"
    )
    urls = re.findall(r"^\w+Url *= *(\S+)", wrappers.replace("\\", ""), re.M)
    return [*urls, *map("".join, _REPOSITORY_URL.findall(text))]


def _sample_downloads(request: DownloadRequest) -> list[Download]:
    maven = f"echo '{_SAMPLE_POM}' >pom.xml; mvn -B validate"
    gradle = f"echo '{_SAMPLE_BUILD}' >build.gradle; {_ENVIRONMENT}; gradle help"
    return [
        *[Download(maven)] * request.uses("mvnw?", "pom.xml"),
        *[Download(gradle)] * request.uses("gradlew?", *GRADLE_FILES),
    ]


def _read_imports(text: str) -> list[str]:
    return [name.replace(".", "/") for name in re.findall(r"\w+(?:\.\w+)+", text)]


ECOSYSTEM = Ecosystem(
    name="jvm",
    suffixes=[".java", ".kt"],
    generated={
        ".gradle": Trait.UNSEARCHED | Trait.CACHE | Trait.REUSED,
        ".kotlin": Trait.CACHE | Trait.REUSED,
        "*.class": Trait.DISPOSABLE,
        ".m2": Trait.REUSED,
        "target": Trait.UNTESTED,
        "*/.mvn/wrapper/maven-wrapper.jar": Trait.OUTPUT,
        "maven-wrapper.jar": Trait.INSTALLED,
    },
    output_folders={
        "target": {"pom.xml": "", "build.sbt": ""},
        "build": dict.fromkeys(GRADLE_FILES, ""),
    },
    is_output_folder=lambda folder: folder.name == "build" and (folder / "classes/java").is_dir(),
    tests=TESTS,
    runner=RunnerSettings(
        files={
            "mvnw maven.config": "mvnw?",
            "gradlew": "gradlew?",
            "junit-platform.properties testng.xml": "",
        }
    ),
    packages=Packages(
        manifests=[
            *("pom.xml", "maven-wrapper.properties", "extensions.xml"),
            *("*.gradle", "*.gradle.kts", "gradle*.properties", "*.versions.toml", "*.lockfile"),
        ],
        lock_files=["gradle.lockfile"],
        project_files=["pom.xml", *GRADLE_FILES],
        has_member=_has_member,
        local_dependencies=_local_dependencies,
        install=_install,
        adapt_setup=_adapt_setup,
        plain_install=r"mvn( +-\S+)* +dependency:\S+( +-\S+)*",
        index_urls=_index_urls,
        sample_downloads=_sample_downloads,
    ),
    toolchain=TOOLCHAIN,
    syntax=Syntax(
        grammars={".java": "java.language"},
        import_nodes=["import_declaration"],
        read_imports=_read_imports,
        find_import=lambda modules, importer, name: modules.find(importer, name, members=1),
        test_attribute=r"@Test\b",
    ),
)
