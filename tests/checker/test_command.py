"""`mcpdial check` as CI runs it."""

import pytest

from tests.checker.correct import tool
from tests.support import LEGACY


@pytest.fixture
def server(correct):
    """It has one warning in ordinary use, and one that has to be provoked."""
    server = correct("json", LEGACY)
    server.tools = [tool("files.read")]
    server.guards["envelope"] = lambda request: request.message["jsonrpc"] != "2.0" and (-32700,)
    return server


def test_warnings_fail_only_if_strict(mcpdial, server):
    text = mcpdial("check", server).out
    order = ["In ordinary use", "warning provider-name", "Only after a wrong request", "warning invalid-request"]
    assert sorted(order, key=text.index) == order
    assert mcpdial("check", server, "--strict", status=1).out.endswith("With --strict, a warning fails.\n")


def test_ignoring_one_rule_leaves_the_other(mcpdial, server):
    report = mcpdial("check", server, "--strict", "--ignore", "provider-name", "--json", status=1).json
    assert (report["ok"], report["strict"], report["errors"], report["warnings"]) == (False, True, 0, 1)
    assert [(each["rule"], each["provoked"]) for each in report["findings"]] == [("invalid-request", True)]
    assert [each["rule"] for each in report["rules"] if each["status"] == "ignored"] == ["provider-name"]


def test_errors_can_be_ignored_too(mcpdial, server):
    del server.guards["origin"]
    mcpdial("check", server, status=1)
    words = ("--ignore", "origin", "--ignore", "provider-name, invalid-request", "--strict", "--verbose")
    text = mcpdial("check", server, *words).out
    assert "0 errors, 0 warnings" in text and text.endswith("Ignored: provider-name, origin, invalid-request.\n")


@pytest.mark.parametrize(("name", "hint"), [("invalid_request", "Did you mean 'invalid-request'"), ("x", "tool-name")])
def test_a_name_that_is_no_rule_is_refused_at_once(mcpdial, server, name, hint):
    assert hint in mcpdial("check", server, "--ignore", name, "--json", status=2).err
    assert server.requests == []


def test_rules_are_completed(mcpdial):
    mcpdial.env |= {
        "COMP_WORDS": "mcpdial check demo --ignore invalid",
        "COMP_CWORD": "4",
        "_MCPDIAL_COMPLETE": "bash_complete",
    }
    assert mcpdial().out.split() == ["plain,invalid-cursor", "plain,invalid-request"]
