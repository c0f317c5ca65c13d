"""A real model on a real server. It is too small to drive an agent, so this shows only that the
protocol works and that poor output ends cleanly."""

import pytest
from rig import chain
from thinkers import HERE, free_port, listening, thinking

FOLDER = HERE / "local_model"


@pytest.mark.skipif(not FOLDER.exists(), reason="It needs a model: run tests/install-model.")
@pytest.mark.local_model
async def test_a_local_model_answers_and_is_counted(tmp_path):
    port, weights = free_port(), str(FOLDER / "weights")
    place = ["--host", "127.0.0.1", "--port", str(port), "--device", "cpu", "--dtype", "float32"]
    program = ["env", "HF_HUB_OFFLINE=1", FOLDER / "venv/bin/transformers", "serve", weights]
    async with listening(tmp_path, port, *program, *place) as url:
        model = {"model": weights, "base_url": f"{url}/v1", "max_tokens": 24, "temperature": 0}
        async with thinking(tmp_path, model) as live:
            for agent, question in (("chat", "The capital of France?"), ("code", "Add 42 and 58.")):
                mission = await live.begin(chain(agent, text=question))
                *shown, end = [one async for one in live.client_on_port.progress(mission)]
                tokens = "".join(one["text"] for one in shown if one["type"] == "token")
                assert tokens and end["spent"]["tokens"] > 24
                if end["status"] == "completed":
                    assert end["response"] == tokens
                else:  # it seldom stops within 24 tokens
                    assert "output limit" in end["error"] and tokens.strip() in end["error"]
                assert ("Paris" in tokens) == (agent == "chat")
