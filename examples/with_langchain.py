"""A hub's tools in a LangChain agent."""

import sys

from langchain.agents import create_agent

from mcpdial import Hub
from mcpdial.adapters.langchain import McpMiddleware


def ask(config, model, question):
    with Hub.from_config(config) as hub:
        agent = create_agent(model, middleware=[McpMiddleware(hub)])
        return agent.invoke({"messages": question})["messages"][-1].text


if __name__ == "__main__":
    print(ask(*sys.argv[1:]))
