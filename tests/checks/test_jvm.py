"""Real Maven and Gradle, in the sandbox, with Debian's Java libraries as their mirror."""

from pathlib import Path

import pytest

from agentflow.ecosystems.files import ProjectFiles
from agentflow.ecosystems.jvm import ECOSYSTEM
from agentflow.ecosystems.user import UserEnvironment
from agentflow.sandbox.package_settings import settings_files
from tests.checks.committed import committed, mirror, statuses
from tests.support import needs
from tests.support.repos import write_files, write_program

LIBRARIES = Path("/usr/share/maven-repo")
QUICK_START = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
CODE, ONE_TEST, TWO_TEST = (
    "core/src/main/java/shop/Shop.java",
    "core/src/test/java/shop/ShopTest.java",
    "app/src/test/java/shop/AppTest.java",
)
SHOP = "package shop; public class Shop { public static int one() { return 1; } }"
TESTS = """package shop; import org.junit.*; public class %s {
    @Test public void one() { Assert.assertEquals(1, Shop.one()); } %s }"""
MORE = "@Test public void two() { Assert.fail(); } @Ignore @Test public void later() {}"
SOURCES = {CODE: SHOP, ONE_TEST: TESTS % ("ShopTest", MORE), TWO_TEST: TESTS % ("AppTest", "")}
APP = f"{TWO_TEST}::AppTest::one"
RESULTS = {
    f"{ONE_TEST}::ShopTest::one": "passed",
    f"{ONE_TEST}::ShopTest::two": "failed",
    f"{ONE_TEST}::ShopTest::later": "skipped",
    APP: "passed",
}


@pytest.fixture
def libraries():
    if not (LIBRARIES / "org/apache/maven/surefire/surefire-junit4").is_dir():
        needs.missing("libsurefire-java")
    with mirror(LIBRARIES) as served:
        yield served


def named(group, name, version):
    return f"<groupId>{group}</groupId><artifactId>{name}</artifactId><version>{version}</version>"


def pom(content):
    return f"<project><modelVersion>4.0.0</modelVersion>{content}</project>"


def maven_project():
    def plugin(name):
        group = "org.apache.maven.plugins"
        folder = LIBRARIES / group.replace(".", "/") / name
        version = max(folder.glob("*/*.jar")).parent.name
        return f"<plugin>{named(group, name, version)}</plugin>"

    plugins = "".join(
        plugin(f"maven-{one}-plugin") for one in ("resources", "compiler", "surefire")
    )
    parent = f"<parent>{named('shop', 'top', 1)}</parent>"
    core = f"<dependencies><dependency>{named('shop', 'core', 1)}</dependency></dependencies>"
    top = f"""{named("shop", "top", 1)}<packaging>pom</packaging>
        <modules><module>core</module><module>app</module></modules>
        <properties><maven.compiler.source>8</maven.compiler.source>
        <maven.compiler.target>8</maven.compiler.target></properties>
        <dependencies><dependency>{named("junit", "junit", "4.x")}</dependency></dependencies>
        <build><plugins>{plugins}</plugins></build>"""
    return {
        **SOURCES,
        ".mvn/jvm.config": QUICK_START,
        "pom.xml": pom(top),
        "core/pom.xml": pom(f"{parent}<artifactId>core</artifactId>"),
        "app/pom.xml": pom(f"{parent}<artifactId>app</artifactId>{core}"),
    }


def maven_settings(url):
    one = f"<mirror><id>own</id><mirrorOf>*</mirrorOf><url>{url}</url></mirror>"
    return {".m2/settings.xml": f"<settings><mirrors>{one}</mirrors></settings>"}


async def assert_judged_test_by_test(made):
    """The base does not compile, so the setup cannot learn what the tests need by running them."""
    broken = await made.check()
    assert set(statuses(broken).values()) == {"failed"}
    assert not (await made.judge({CODE: SHOP})).worse, made.last.output
    assert statuses(made.last) == RESULTS
    assert made.last.tests[APP].file == TWO_TEST
    assert statuses(await made.check(only=[APP])) == {APP: "passed"}
    verdict = await made.judge({CODE: None})
    assert (APP in verdict.broken, verdict.removed) == (True, []), made.last.output
    assert made.setups_run == 1


@pytest.mark.slow
async def test_maven(tmp_path, libraries):
    needs.program("mvn")
    files = {**maven_project(), CODE: "class {"}
    async with committed(tmp_path, files, maven_settings(libraries[0])) as made:
        await assert_judged_test_by_test(made)
        # Maven is told to go on past failing tests, and then exits with 0 after a crash too.
        made.commit({CODE: SHOP.replace("return", "System.exit(0); return")})
        assert not (await made.check(only=[APP])).passed


@pytest.mark.slow
async def test_maven_reads_the_users_repository_and_needs_no_mirror(tmp_path, libraries):
    needs.program("mvn")
    (tmp_path / "home/.m2").mkdir(parents=True)
    (tmp_path / "home/.m2/repository").symlink_to(LIBRARIES)
    url, asked = libraries
    async with committed(tmp_path, maven_project(), maven_settings(f"{url}/empty")) as made:
        assert statuses(await made.check()) == RESULTS
        assert not [path for path in asked if path.endswith(".jar")]
        made.commit({"pom.xml": maven_project()["pom.xml"].replace("4.x", "0.0")})
        assert "junit:junit:jar:0.0" in (await made.check(command="true")).setup_error


@pytest.mark.slow
async def test_gradle(tmp_path, libraries):
    needs.program("gradle")
    init = f"""allprojects {{ repositories {{
        maven {{ url = "{libraries[0]}"; allowInsecureProtocol = true }} }} }}"""
    build = """subprojects { apply plugin: "java"
        dependencies { testImplementation "junit:junit:4.x" } }
        project(":app") { dependencies { implementation project(":core") } }"""
    files = {**SOURCES, "settings.gradle": 'include "core", "app"', "build.gradle": build}
    properties = f"org.gradle.jvmargs={QUICK_START}"
    home = {".gradle/init.d/mirror.gradle": init, ".gradle/gradle.properties": properties}
    async with committed(tmp_path, {**files, CODE: "class {"}, home) as made:
        await assert_judged_test_by_test(made)


@pytest.mark.slow
async def test_a_mirror_may_be_a_folder(tmp_path):
    folder = tmp_path / "our mirror"
    write_files(tmp_path, {"our mirror/kit.pom": "mirrored", "beside.txt": "private"})
    init = f'allprojects {{ repositories {{ maven {{ url = uri("{folder.as_uri()}") }} }} }}'
    async with committed(tmp_path, {"build.txt": ""}, {".gradle/init.gradle": init}) as made:
        result = await made.check(command=f"cd {tmp_path}; cat */kit.pom beside.txt")
        assert ("mirrored" in result.output, "private" in result.output) == (True, False)


@pytest.mark.slow
async def test_maven_uses_the_jdk_that_the_users_mavenrc_names(tmp_path):
    needs.program("mvn")
    write_program(tmp_path / "home/old jdk/bin/java", "echo The old JDK.")
    home = {".mavenrc": 'export JAVA_HOME="$HOME/old jdk"  # For work.\r\n'}
    async with committed(tmp_path, {"build.txt": ""}, home) as made:
        assert "The old JDK." in (await made.check(command="mvn --version")).output


def test_no_login_is_copied_from_the_users_settings(tmp_path):
    settings = """\ufeff<?xml version="1.0"?>\r\n<settings xmlns="http://schema.example.test/1">
        <!-- hunter2 --><mirrors><mirror><url>https://me:hunter2@mirror.example.test</url></mirror>
        </mirrors><proxies><proxy><password>hunter2</password></proxy></proxies>
        <servers><server><id>a</id><password>hunter2</password></server>
        <server><id>b</id><password>${env.LET_IN}</password><passphrase>hunter2</passphrase></server>
        </servers><profiles><profile><properties><sonar>hunter2</sonar></properties></profile>
        </profiles></settings>"""
    files = {
        ".m2/settings.xml": settings,
        ".gradle/gradle.properties": "nexusPwd=hunter2\r\norg.gradle.jvmargs=-Xmx1g\r\n",
        ".gradle/init.gradle": "credentials {\n  password 'hunter2'\n}",
    }
    write_files(tmp_path, files)
    copies = settings_files(UserEnvironment({"HOME": str(tmp_path)}), whole=())
    text = "\n".join(file.text for file in copies)
    assert "hunter2" not in text
    assert all(kept in text for kept in ("https://mirror.example.test", "-Xmx1g", "env.LET_IN"))


@pytest.mark.parametrize(
    ("files", "members"),
    [
        ({"pom.xml": "<module>libs</module>"}, ["libs/a"]),
        ({"settings.gradle": "", "tool/settings.gradle": ""}, ["libs/a", "libs2"]),
    ],
)
def test_modules_are_checked_with_the_build_that_has_them(files, members):
    project = ProjectFiles(files, lambda path: files[path].encode())
    folders = ["libs/a", "libs2", "tool"]
    assert [one for one in folders if ECOSYSTEM.packages.has_member(project, one)] == members
