"""Something that is not an object, where a block should be, does not cost the rest of a result."""

import pickle

import pytest

from mcpdial import CallToolResult, CreateMessageResult, PromptMessage, TextContent, UnknownContent

ODD = [None, "words", 7, 1.5, False, [{"type": "text", "text": "nested"}]]
TEXT = {"type": "text", "text": "a"}


def test_in_a_tools_result(connect, stateless):
    sent = {"content": [*ODD, TEXT]}
    stateless.on("tools/call", sent)
    result = connect(stateless).call_tool("echo")
    assert result.text == "a"
    assert list(map(type, result.content)) == [UnknownContent] * len(ODD) + [TextContent]
    assert [block.to_dict() for block in result.content[:-1]] == [{"value": each} for each in ODD]
    assert (result.text, result.to_dict(), pickle.loads(pickle.dumps(result))) == ("a", sent, result)


def test_in_a_prompt(connect, stateless, caplog):
    sent = {"messages": [None, *({"role": "user", "content": each} for each in [*ODD, TEXT]), "words"]}
    stateless.on("prompts/get", sent)
    result = connect(stateless).get_prompt("any")
    assert [each.content.to_dict() for each in result.messages] == [*({"value": each} for each in ODD), TEXT]
    assert result.to_dict() == sent
    assert caplog.messages == ["Skipping 2 of 9 items that should be PromptMessage objects."]


def test_in_a_resource(connect, stateless, caplog):
    sent = {"contents": [*ODD[:3], {"uri": "x://a", "text": "a"}, *ODD[3:]]}
    stateless.on("resources/read", sent)
    result = connect(stateless).read_resource("x://a")
    assert (result.text, len(result.contents), result.to_dict()) == ("a", 1, sent)
    assert caplog.messages == ["Skipping 6 of 7 items that should be ResourceContents objects."]


def test_a_callers_own_mistake_is_still_refused():
    for build in (
        lambda: CallToolResult(content=["words"]),
        lambda: PromptMessage(role="user", content="words"),
        lambda: PromptMessage(role="user", content=[TEXT]),
        lambda: CreateMessageResult.from_dict({"model": "m", "content": "words"}),
    ):
        with pytest.raises(ValueError, match="Expected `object"):
            build()
