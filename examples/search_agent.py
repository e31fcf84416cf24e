"""An agent for hundreds of tools. The model searches them, and you approve each call that may be destructive.

A server starts only when one of its tools is called. One that you add to the file joins at the next turn.
"""

import json
import sys

from anthropic import Anthropic

from mcpdial import Hub, Toolbox, read_config

MAX_TURNS = 30


def ask_at_terminal(call):
    if not call.may_be_destructive:
        return True
    # As JSON, so that nothing a model or a server wrote can control the terminal.
    answer = input(f"Call {call.name} with {json.dumps(call.arguments)}? Type y, or a reason not to: ")
    return answer.strip().lower() in ("y", "yes") or answer


def add_new_servers(hub, config):
    for name, entry in read_config(config).entries.items():
        if name not in hub:
            hub.add(name, entry)


def ask(config, claude, model, question):
    messages = [{"role": "user", "content": question}]
    with Hub.from_config(config, lazy=True, patience=60) as hub:
        toolbox = Toolbox(hub, "anthropic", search=True, approve=ask_at_terminal)
        tools = toolbox.definitions()  # the same four, whichever servers there are
        for _ in range(MAX_TURNS):
            system = f"Search for the tools that you need.\n\n{toolbox.instructions()}"
            reply = claude.messages.create(model=model, max_tokens=4096, system=system, messages=messages, tools=tools)
            add_new_servers(hub, config)
            results = toolbox.run(reply)
            if not results:
                return "".join(block.text for block in reply.content if block.type == "text")
            messages += [{"role": "assistant", "content": reply.content}, *results]
    raise RuntimeError(f"The model had no answer after {MAX_TURNS} turns.")


if __name__ == "__main__":
    config, model, question = sys.argv[1:]
    print(ask(config, Anthropic(), model, question))
