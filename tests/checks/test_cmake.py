"""Real CMake and CTest, in the sandbox."""

import tarfile

import pytest

from agentflow.checks.runner_files import RunnerFiles
from agentflow.ecosystems.cmake import ECOSYSTEM
from agentflow.ecosystems.files import ProjectFiles
from tests.checks.committed import committed, mirror, statuses
from tests.support import needs
from tests.support.repos import write_files

LISTS = """cmake_minimum_required(VERSION 3.20)
project(shop C)
option(SHOP_BUILD_TESTS "Build the tests" OFF)
option(SHOP_WRONG "Count wrongly" OFF)
file(GLOB sources src/*.c)
add_library(shop ${sources})
target_include_directories(shop PUBLIC src include)
if(SHOP_WRONG)
  target_compile_definitions(shop PRIVATE WRONG)
endif()
if(SHOP_BUILD_TESTS)
  enable_testing()
  foreach(name one two later)
    add_executable(${name}_test tests/${name}_test.c)
    target_link_libraries(${name}_test shop)
    add_test(NAME ${name} COMMAND ${name}_test)
  endforeach()
  set_tests_properties(later PROPERTIES DISABLED ON)
endif()
"""
ONE = "#include <one.h>\nint one(void) {\n#ifdef WRONG\nreturn 0;\n#endif\nreturn ONE; }\n"
SHOP = {
    "CMakeLists.txt": LISTS,
    "include/one.h": "#define ONE 1\n",
    "src/one.c": ONE,
    "src/other.c": "int other;\n",
    "tests/one_test.c": "int one(void); int main(void) { return one() != 1; }\n",
    "tests/two_test.c": "int main(void) { return 1; }\n",
    "tests/later_test.c": "int main(void) { return 1; }\n",
}


@pytest.mark.slow
@pytest.mark.parametrize("generator", ["Unix Makefiles", "Ninja"])
async def test_objects_are_reused_but_nothing_stale_passes(tmp_path, generator):
    needs.program("cmake"), needs.program("ninja")
    async with committed(tmp_path, SHOP, env={"CMAKE_GENERATOR": generator}) as made:
        result = await made.check()
        assert statuses(result) == {
            "ctest::one": "passed",
            "ctest::two": "failed",
            "ctest::later": "skipped",
        }
        assert result.tests["ctest::one"].file == "tests/one_test.c"
        alone = await made.check(only=["ctest::one"])
        assert statuses(alone) == {"ctest::one": "passed"}
        assert "Building C object" in result.output
        assert "Building C object" not in alone.output

        for damage in (
            {"src/one.c": None},
            {"src/one.h": "#define ONE 2\n"},
            {"CMakeLists.txt": LISTS.replace('wrongly" OFF', 'wrongly" ON')},
        ):
            verdict = await made.judge(damage)
            assert "ctest::one" in verdict.broken, made.last.output
            assert not (await made.judge({name: SHOP.get(name) for name in damage})).worse

        assert (await made.judge({"tests/later_test.c": "int main("})).broken == ["the build"]
        assert statuses(made.last)["ctest::one"] == "passed"


@pytest.mark.slow
async def test_set_up_fetches_content_for_a_check_with_no_network(tmp_path):
    needs.program("cmake")
    write_files(tmp_path / "served", {"kit/one.h": "#define ONE 1\n"})
    with tarfile.open(tmp_path / "served/kit.tar", "w") as archive:
        archive.add(tmp_path / "served/kit", "kit")
    with mirror(tmp_path / "served") as (url, asked):
        fetch = f"""include(FetchContent)
            FetchContent_Declare(kit URL {url}/kit.tar)
            FetchContent_MakeAvailable(kit)
            target_include_directories(shop PRIVATE ${{kit_SOURCE_DIR}})"""
        files = {**SHOP, "CMakeLists.txt": LISTS + fetch}
        del files["include/one.h"]
        # The user's own settings name this host as an index, so only the setup may reach it.
        async with committed(tmp_path, files, env={"PIP_INDEX_URL": url}) as made:
            assert statuses(await made.check())["ctest::one"] == "passed"
            assert not (await made.judge({"src/other.c": "int another;\n"})).worse
            assert (asked, made.setups_run) == (["/kit.tar"], 1)


@pytest.mark.parametrize(
    ("option", "turned_on"),
    [
        ("${PROJECT_NAME}_BUILD_TESTS", "shop_BUILD_TESTS"),
        ("ENABLE_UNIT_TESTS", "ENABLE_UNIT_TESTS"),
        ("SHOP_TEST", "SHOP_TEST"),
        ("SHOP_CUDA_TEST", None),
        ("DISABLE_TESTS", None),
    ],
)
def test_only_the_option_for_the_ordinary_tests_is_turned_on(option, turned_on):
    text = f'\ufeffproject(shop)\r\noption({option} "Tests" OFF)\r\nenable_testing()\r\n'
    command, _ = ECOSYSTEM.tests.detect(ProjectFiles(["CMakeLists.txt"], lambda _: text.encode()))
    options = [word for word in command.split() if word.startswith("-D")]
    assert options == ([f"-D{turned_on}=ON"] if turned_on else [])


@pytest.mark.parametrize(
    ("before", "turned_on"), [("", True), ("set(ENABLE_TESTS ${IS_TOP})\n", False)]
)
def test_a_switch_for_the_tests_need_not_be_declared(before, turned_on):
    text = f"project(shop)\n{before}if(ENABLE_TESTS)\n  enable_testing()\nendif()\n"
    command, _ = ECOSYSTEM.tests.detect(ProjectFiles(["CMakeLists.txt"], lambda _: text.encode()))
    assert ("-DENABLE_TESTS=ON" in command) is turned_on


def test_an_old_test_is_declared_as_it_was():
    old = "add_test(NAME one COMMAND one --strict)\n"
    added = "add_test(NAME two COMMAND two)\n"
    new = f"add_test(NAME one COMMAND one)set_tests_properties(one PROPERTIES WILL_FAIL 1)\n{added}"
    runner = RunnerFiles("ctest", [lambda _: None])
    assert runner.restored("CMakeLists.txt", new, old) == old + added
    assert runner.restored("CMakeLists.txt", old + added, old) == old + added
