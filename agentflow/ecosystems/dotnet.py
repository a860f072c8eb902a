"""C#, with .NET. Its test commands are not detected."""

from agentflow.ecosystems.base import Ecosystem, Syntax, Tests, Toolchain
from agentflow.ecosystems.generated import Trait

ECOSYSTEM = Ecosystem(
    name="dotnet",
    suffixes=[".cs"],
    generated={"bin obj": Trait.OUTPUT_NAME},
    tests=Tests(class_suffixes=[".cs"]),
    toolchain=Toolchain(passed_variables="DOTNET_ROOT"),
    syntax=Syntax(grammars={".cs": "c_sharp.language"}),
)
