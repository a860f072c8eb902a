import pytest

from agentflow.core.errors import ContextOverflow
from agentflow.core.messages import ModelLimits

SHOWN = {"capabilities": ["tools"], "model_info": {"qwen3.context_length": 262144}}
RUNNING = {"models": [{"name": "scripted:latest", "context_length": 8192}]}
SERVERS = {
    "llama.cpp": {"/props": {"default_generation_settings": {"n_ctx": 8192}}},
    "vllm": {"/v1/models": {"data": [{"id": "scripted", "max_model_len": 8192}]}},
    "lm studio": {
        "/api/v0/models": {
            "data": [{"id": "scripted", "type": "llm", "loaded_context_length": 8192}]
        }
    },
    "ollama, loaded": {"/api/ps": RUNNING, "/api/show": SHOWN},
    "ollama, by its model file": {
        "/api/ps": {"models": []},
        "/api/show": {**SHOWN, "parameters": "top_k 20\nnum_ctx    8192"},
    },
}


@pytest.mark.parametrize("server", SERVERS)
async def test_a_local_server_gives_its_window(rig, server):
    model = rig("", server={"pages": SERVERS[server]}).models.get()
    assert (await model.limits()).context_window == 8192


@pytest.mark.parametrize("page", [None, [], "text", {"data": 1, "models": [2]}])
async def test_pages_that_make_no_sense_are_ignored(rig, page):
    pages = {path: page for pages in SERVERS.values() for path in pages}
    assert await rig("", server={"pages": pages}).models.get().limits() == ModelLimits(vision=True)


async def test_settings_win(rig):
    given = {"scripted": {"context_window": 3000, "max_output": 200, "vision": False}}
    model = rig("", server={"pages": SERVERS["vllm"]}, models=given).models.get()
    assert await model.limits() == ModelLimits(3000, 200, False)


async def test_the_libraries_tables_come_last(rig):
    limits = await rig("", model="nvidia/nemotron-3-ultra-550b-a55b").models.get().limits()
    assert (limits.context_window, limits.vision) == (1_000_000, False)
    assert (await rig("", model="openai:gpt-4o").models.get().limits()).context_window == 128_000


async def test_ollama_never_gets_a_prompt_that_it_would_cut(rig):
    pages = {"/api/ps": {"models": []}, "/api/show": SHOWN}
    rig = rig("Fine.", server={"pages": pages}, context_window=100_000)
    with pytest.raises(ContextOverflow, match="OLLAMA_CONTEXT_LENGTH"):
        await rig.ask("x" * 20_000)
    assert not rig.server.requests
    assert (await rig.models.get().limits()).context_window == 4096


async def test_ollamas_window_is_read_once_it_has_loaded_the_model(rig):
    rig = rig("Fine.", server={"pages": {"/api/ps": {"models": []}, "/api/show": SHOWN}})
    assert await rig.models.get().limits() == ModelLimits(None, None, False)
    rig.server.pages["/api/ps"] = RUNNING
    await rig.ask("x" * 20_000)
    assert (await rig.models.get().limits()).context_window == 8192
