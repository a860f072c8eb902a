"""Java, Kotlin and Scala, with Maven, Gradle and sbt. Their test commands are not detected."""

import re

from agentflow.ecosystems.base import Ecosystem, Syntax, Tests, Toolchain
from agentflow.ecosystems.generated import Trait


def _read_imports(text: str) -> list[str]:
    return [name.replace(".", "/") for name in re.findall(r"\w+(?:\.\w+)+", text)]


ECOSYSTEM = Ecosystem(
    name="jvm",
    suffixes=[".java", ".kt"],
    generated={
        ".gradle": Trait.CACHE | Trait.REUSED,
        ".m2": Trait.REUSED,
        "target": Trait.UNTESTED,
    },
    output_folders={
        "target": {"pom.xml": "", "build.sbt": ""},
        "build": {"build.gradle": "", "build.gradle.kts": ""},
    },
    tests=Tests(class_suffixes=[".java", ".kt", ".scala"]),
    toolchain=Toolchain(passed_variables="JAVA_HOME"),
    syntax=Syntax(
        grammars={".java": "java.language"},
        import_nodes=["import_declaration"],
        read_imports=_read_imports,
        find_import=lambda modules, importer, name: modules.find(importer, name, members=1),
        test_attribute=r"@Test\b",
    ),
)
