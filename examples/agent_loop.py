"""An agent in one loop: ask the model, run the tools that it calls, and repeat until it calls none."""

import sys

from anthropic import Anthropic

from mcpdial import Hub, Toolbox

MAX_TURNS = 20


def ask(config, claude, model, question):
    messages = [{"role": "user", "content": question}]
    with Hub.from_config(config) as hub:
        toolbox = Toolbox(hub, "anthropic")
        for _ in range(MAX_TURNS):
            reply = claude.messages.create(model=model, max_tokens=4096, messages=messages, tools=toolbox.definitions())
            results = toolbox.run(reply)
            if not results:
                return "".join(block.text for block in reply.content if block.type == "text")
            messages += [{"role": "assistant", "content": reply.content}, *results]
    raise RuntimeError(f"The model had no answer after {MAX_TURNS} turns.")


if __name__ == "__main__":
    config, model, question = sys.argv[1:]
    print(ask(config, Anthropic(), model, question))
