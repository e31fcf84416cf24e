from contextlib import contextmanager

import pytest


@contextmanager
def setup():
    import tests.frameworks  # noqa: F401  switches tracing off

    pytest.importorskip("langchain", reason="`make frameworks` runs this page")
    made = '__import__("tests.docs_setup.hub_frameworks", fromlist="_").model({!r})'.format
    yield {name: made(name) for name in ("LANGCHAIN_MODEL", "PYDANTIC_AI_MODEL", "OPENAI_MODEL")}


def model(name):
    from tests.frameworks.drivers import OPENAI_AGENTS, PYDANTIC_AI, ChatModel, Run

    run = Run([[("demo__add", {"a": 19, "b": 23})]])
    if name == "OPENAI_MODEL":
        return OPENAI_AGENTS.model(run)
    return ChatModel(run=run) if name == "LANGCHAIN_MODEL" else PYDANTIC_AI.model(run)
