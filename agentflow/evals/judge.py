"""Has a model score a result."""

import json
from contextlib import suppress

from pydantic import BaseModel, Field

from agentflow.agents.reply_tags import parse_json
from agentflow.core.errors import AgentflowError
from agentflow.core.messages import Message, ModelRequest
from agentflow.core.protocols import Model
from agentflow.core.text import clip, headline
from agentflow.prompts import render

_JUDGE_TASK = "the judge"  # It cannot clash with a task's id, since those have no spaces.
_EVIDENCE_CHARS = 20_000
_TRIES = 2


class Score(BaseModel):
    score: float = Field(ge=1, le=10)
    reason: str = ""


async def judge(model: Model, criteria: str, task: str, answer: str, diff: str) -> Score:
    texts = {"request": task, "answer": answer, "diff": diff}
    evidence = {name: clip(text, _EVIDENCE_CHARS) for name, text in texts.items()}
    messages = (
        Message("system", render("judge", criteria=criteria)),
        Message("user", json.dumps(evidence, ensure_ascii=False)),
    )
    for _ in range(_TRIES):
        text = (await model.reply(ModelRequest(messages, task=_JUDGE_TASK))).message.text
        # Only the whole reply counts: a score within it may be a quotation from the evidence.
        with suppress(ValueError):
            return Score.model_validate(parse_json(text))
    cause = f"The judge gave no score from 1 to 10. It said: {headline(text)}"
    raise AgentflowError(cause, code="no_score")
