"""The adapters' tests, which run in the frameworks' own environment: `make frameworks`."""

import os

# Before any framework is imported. Nothing may report to a tracing service.
os.environ |= {
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "PYDANTIC_AI_NO_BANNER": "1",
}
