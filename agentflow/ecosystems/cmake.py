"""C and C++, with CMake. Their test commands are detected only through Make."""

import re

from agentflow.ecosystems.base import Ecosystem, Syntax, Toolchain
from agentflow.ecosystems.generated import Trait

ECOSYSTEM = Ecosystem(
    name="cmake",
    suffixes=[".c", ".cc", ".cpp", ".h"],
    generated={"*.o": Trait.LIKELY_OUTPUT},
    markers={"CMakeCache.txt": Trait.OUTPUT},
    toolchain=Toolchain(passed_variables="CC|CXX|PKG_CONFIG_PATH|SDKROOT"),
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
