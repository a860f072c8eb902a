import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentflow.core.errors import InputError
from agentflow.settings.files import MAX_FILE_CHARS, read_document, read_env, read_json, read_yaml
from agentflow.settings.syntax import parse_json, parse_yaml
from tests.support.errors import has_code

SAVED_AS = {
    "clean": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "trailing spaces": lambda text: text.replace("\n", " \t\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "no final newline": str.rstrip,
}
SAMPLES = {
    read_yaml: "NAME: café\nKEY: 'a b'\n",
    read_json: '{\n"NAME": "café",\n"KEY": "a b"\n}\n',
    read_env: 'export NAME = café  # a note\nKEY="a b"\n',
}
JSON_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(10**20), 10**20)
    | st.text()
    | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
)


@pytest.fixture
def file(tmp_path):
    def save(text, name="file"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize("read", SAMPLES)
@pytest.mark.parametrize("form", SAVED_AS)
def test_the_way_a_file_was_saved_makes_no_difference(file, read, form):
    assert read(file(SAVED_AS[form](SAMPLES[read]))) == {"NAME": "café", "KEY": "a b"}


def test_yaml_words_mean_what_they_do_in_json(file):
    text = "on: [off, no, 2027-01-04, 010, 1:30, True, ~, 1.5, '7', !!str 8]\n3: x\n---\n"
    words = ["off", "no", "2027-01-04", "010", "1:30", True, None, 1.5, "7", "8"]
    assert read_yaml(file(text)) == {"on": words, "3": "x"}


def test_aliases_are_copies_and_merge_keys_yield_to_own_keys(file):
    data = read_yaml(file("a: &a {x: [1], y: 2}\nb: {y: 3, <<: *a}\nc: *a\n"))
    assert data == {"a": {"x": [1], "y": 2}, "b": {"x": [1], "y": 3}, "c": {"x": [1], "y": 2}}
    assert data["a"]["x"] is not data["c"]["x"]


def test_json_may_have_comments_and_trailing_commas(file):
    text = '// top\n{\n\t"url": "http://a/*b*/,]", /* two\nlines */\n\t"args": [1, // one\n],\n}'
    document = read_document(file(text, "mcp.json"))
    assert document.data == {"url": "http://a/*b*/,]", "args": [1]}
    assert document.lines["args",] == 5


@pytest.mark.slow
@given(JSON_VALUES, st.booleans())
def test_json_is_read_as_the_standard_library_reads_it(value, ascii_only):
    assert parse_json(json.dumps(value, indent=1, ensure_ascii=ascii_only), "f").data == value


@given(st.text("ab1 \n\t-:,#&*!|>'\"[]{}<?%\\/"))
def test_any_text_is_read_or_refused(text):
    for parse in (parse_yaml, parse_json):
        try:
            assert parse(text, "f").name == "f"
        except InputError as error:
            assert str(error).startswith("f:")


def test_env_values_are_literal_and_empty_ones_are_unset(file):
    text = "KEY=\nKEY=' a${B}c '\nOTHER=\nBARE\nSAME=1\nSAME=1\n"
    assert read_env(file(text)) == {"KEY": "a${B}c", "SAME": "1"}


@pytest.mark.parametrize(
    ("read", "text", "code", "message"),
    [
        (read_yaml, "a: 1\nb: 2\na: 3\n", "duplicate_key", ":3: 'a'.* line 1"),
        (read_yaml, "a:\n\tb: 1\n", "bad_syntax", ":2: This line is indented by a tab. Use spaces"),
        (read_yaml, "a:\n\xa0\xa0b: 1\n", "bad_syntax", ":2: .* no-break spaces"),
        (read_yaml, "a:\xa01\nb: 2\n", "bad_syntax", ":1: .*no-break spaces"),
        (read_yaml, "```yaml\na: 1\n```\n", "bad_syntax", ":1: This is a Markdown fence"),
        (
            read_yaml,
            "a: 1\ngoal: Fix this: now\n",
            "bad_syntax",
            ":2: This is not valid YAML.*quotes",
        ),
        (read_yaml, 'a: 1\nb: "open\nc: 2\n', "bad_syntax", ":2: This is not valid YAML"),
        (read_yaml, "é: ééé\ngoal: Fix issue #12 now\n", "bad_syntax", ":2: .*cuts the text short"),
        (read_yaml, "a: 1\ngoal: {{ item }}\n", "bad_syntax", ":2: .*Put quotes around"),
        (read_yaml, "protect: [*lock]\n", "bad_syntax", ":1: .*glob, put it in quotes"),
        (read_yaml, "a: &a [*a]\n", "bad_syntax", ":1: .*names no anchor"),
        (read_yaml, "a: !!python/name:os.system ''\n", "bad_syntax", ":1: .*YAML tag"),
        (read_yaml, "check: ! grep -q TODO x\n", "bad_syntax", ":1: .*Put it in quotes"),
        (read_yaml, "a: 1\n---\nb: 2\n", "bad_syntax", ":3: A second document"),
        (read_yaml, "é: 1\nb: \x00\n", "bad_syntax", ":2: There is a control character"),
        (read_yaml, "a: 1\n".encode("utf-16"), "not_utf8", ": "),
        (read_json, '{"a": 1,\n "a": 2}', "duplicate_key", ":2: 'a'"),
        (read_json, '{\n"a": 1\n"b": 2}', "bad_syntax", ":3: This is not valid JSON"),
        (read_env, "A=1\n\nKEY sk-made-up\n", "bad_syntax", ":3: This line cannot be read"),
        (read_env, "KEY='sk-made-up\n", "bad_syntax", ":1: .*close any quote"),
        (read_env, "KEY=\u201csk-made-up\u201d\n", "bad_syntax", ":1: .*curly quotes"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_line(file, read, text, code, message):
    with pytest.raises(InputError, match=f"file{message}", check=has_code(code)) as refusal:
        read(file(text))
    assert "sk-made-up" not in str(refusal.value)


def alias_bomb(first):
    rows = (f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12))
    return "\n".join([f"a0: &a0 {first}", *rows])


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_yaml, "#" * (MAX_FILE_CHARS + 1), "2,000,000 characters"),
        (read_yaml, "[" * 500_000, "50 deep"),
        (read_json, "[" * 500_000, "50 deep"),
        (read_json, "[" * 60 + "]" * 60, "50 deep"),
        (read_yaml, alias_bomb("x"), "200,000 values"),
        (read_yaml, alias_bomb("x" * 100_000), "20,000,000 characters"),
    ],
    ids=["size", "yaml depth", "json recursion", "json depth", "aliases", "long aliases"],
)
def test_input_past_a_limit_is_refused(file, read, text, message):
    with pytest.raises(InputError, match=message, check=has_code("input_too_large")):
        read(file(text))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"gone\.yaml: No such file", check=has_code("bad_path")):
        read_yaml(tmp_path / "gone.yaml")
