from hypothesis import given
from hypothesis import strategies as st

from agentflow.core.secrets import Secrets
from agentflow.models.stream import LiveText, StreamAccumulator

VALUES = ["key-12345-key", "key-12345-key-longer", "another-secret"]


@given(st.lists(st.sampled_from([*VALUES, "key-", "text ", "a"])), st.integers(1, 9))
def test_no_part_of_a_secret_is_shown_wherever_the_pieces_break(words, size):
    text, secrets, reply, shown = " ".join(words), Secrets(VALUES), StreamAccumulator(), []
    live = LiveText(reply, secrets, shown.append)
    for start in range(0, len(text), size):
        reply.pieces.append(text[start : start + size])
        live.flush()
    assert "".join(shown) + live.unshown(secrets.redact(text)) == secrets.redact(text)
