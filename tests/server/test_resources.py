"""Resources and their templates."""

import math
from collections import OrderedDict
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import pytest

from mcpdial import Client, ConfigError, ServerError
from mcpdial.server import Server, image
from mcpdial.types import ResourceContents, ResourceLink
from tests.support import LEGACY


@dataclass
class Item:
    name: str


@pytest.fixture
def server():
    return Server("test")


@pytest.fixture
def client(server, version):
    server.resource("shop://about", name="about")(lambda: "A shop.")
    with Client(server, protocol_version=version) as client:
        yield client


@pytest.mark.parametrize(
    ("value", "declared", "mime_type", "body"),
    [
        ("", None, "text/plain", b""),
        ("# Hi", "text/markdown", "text/markdown", b"# Hi"),
        (b"\0\xff", None, "application/octet-stream", b"\0\xff"),
        ([Item("fig")], None, "application/json", b'[{"name":"fig"}]'),
        (image(b"png", "image/png"), None, "image/png", b"png"),
        ([ResourceContents(text="a,b")], "text/csv", "text/csv", b"a,b"),
    ],
)
def test_contents(server, client, value, declared, mime_type, body):
    server.resource("shop://it", name="it", mimeType=declared)(lambda: value)
    (part,) = client.read_resource("shop://it").contents
    assert (part.uri, part.mime_type, part.to_bytes()) == ("shop://it", mime_type, body)


def test_an_empty_list_of_contents_is_not_data(server, client):
    @server.resource("shop://reviews")
    def reviews() -> list[ResourceContents]:
        return []

    assert client.read_resource("shop://reviews").contents == []


def test_data_is_held_to_its_annotation(server, client):
    @server.resource("shop://items/{name}")
    def item(name: str) -> Item | None:
        return {"fig": {"name": "fig", "cost": 1}, "odd": {"name": 1}, "nan": {"name": math.nan}}.get(name)

    assert client.read_resource("shop://items/fig").text == '{"name":"fig"}'
    for name, text in [("odd", "reference"), ("nan", "reference"), ("none", "Unknown resource")]:
        with pytest.raises(ServerError, match=text):
            client.read_resource(f"shop://items/{name}")


@pytest.mark.parametrize("hint", ["list[DefinedLater]", OrderedDict[str, Item]], ids=str)
def test_an_annotation_that_cannot_hold_its_data_is_refused(server, hint):
    def items() -> hint: ...

    with pytest.raises(ConfigError, match="return type of items cannot be used"):
        server.resource("shop://items")(items)


def test_variables_may_be_written_as_people_do(server, client):
    @server.resource("log://{month}/{code}{?all}")
    def log(month: int, code: str, all: bool = False) -> str:
        return repr((month, code, all))

    assert client.read_resource("log://01/007?all=True").text == "(1, '007', True)"
    assert client.read_resource("log://00/True").text == "(0, 'True', False)"
    with pytest.raises(ServerError, match="month"):
        client.read_resource("log://True/a")


def test_variables_arrive_as_their_types(server, client):
    @server.resource("shop://orders/{year}/{code}{?ids*,full}")
    async def orders(year: int, code: str, ids: list[int] | None = None, full: bool = False):
        """Some orders."""
        return repr([year, code, ids, full])

    (template,) = client.list_resource_templates()
    assert (template.name, template.description) == ("orders", "Some orders.")
    assert [each.uri for each in client.list_resources()] == ["shop://about"]
    assert client.read_resource("shop://orders/2026/12").text == "[2026, '12', None, False]"
    assert client.read_resource("shop://orders/1/a%20b?full=true&ids=1&ids=2").text == "[1, 'a b', [1, 2], True]"
    with pytest.raises(ServerError, match="year") as caught:
        client.read_resource("shop://orders/last/12")
    assert caught.value.code == -32602


def test_a_uri_that_climbs_out_does_not_match(server, client, version):
    read = []
    server.resource("docs://one/{name}", name="one")(lambda name: read.append(name) or "")
    server.resource("docs://any/{+name}", name="any")(lambda name: read.append(name) or "")
    for start in ("docs://one/", "docs://any/"):
        for rest in ("..", "../a", "..%2Fa", "%2e%2e/a", "%2Fetc", "/etc", "a%00", "..%5Ca", "a/../../b"):
            with pytest.raises(ServerError) as caught:
                client.read_resource(start + rest)
            assert caught.value.code == (-32002 if version == LEGACY else -32602)
    client.read_resource("docs://any/a/b..c")
    assert read == ["a/b..c"]


def test_a_template_must_fit_its_function(server):
    for uri, text in [("shop://{other}", "'other'"), ("shop://fixed", "'name'"), ("shop://{name", "no partner")]:
        with pytest.raises(ConfigError, match=text):
            server.resource(uri)(lambda name: "")


def test_cache_hints(server, client, version):
    server.resource("shop://hours", name="hours", ttl_ms=5000, cache_scope="public")(lambda: "9 to 5")

    def hints(uri, **more):
        result = client.request("resources/read", {"uri": uri, **more})
        return result.get("ttlMs"), result.get("cacheScope")

    if version == LEGACY:
        assert hints("shop://hours") == (None, None)
    else:
        assert hints("shop://hours") == (5000, "public")
        assert hints("shop://about") == hints("shop://hours", inputResponses={}) == (0, "private")


def test_a_variable_can_be_completed(server, version):
    @server.resource("shop://{kind}/{name}", complete={"name": ["fig", "plum"]})
    def item(kind: Literal["fruit", "nut"], name: str): ...

    with Client(server, protocol_version=version) as client:
        (template,) = client.list_resource_templates()
        assert client.complete(template, "kind", "n").values == ["nut"]
        assert client.complete(template, "name", "F").values == ["fig"]


@pytest.mark.parametrize(
    ("uri", "sent"),
    [
        ("file:///my notes é.txt", "file:///my%20notes%20%C3%A9.txt"),
        ("note:my é", "note:my %C3%A9"),
        ("https://shop.example", "https://shop.example/"),
        ("https://Shop.example:443/A?b", "https://shop.example/A?b"),
        ("file://README.md", "file://readme.md/"),
    ],
)
def test_a_fixed_uri_is_found_as_a_url_parser_spells_it(server, client, uri, sent):
    server.resource(uri, name="notes")(lambda: "Notes.")
    assert client.read_resource(uri).text == client.read_resource(sent).text == "Notes."
    server.remove(uri)
    for unknown in (sent, "shop://%61bout"):  # a proper URI has no second spelling to get past middleware with
        with pytest.raises(ServerError, match="Unknown resource"):
            client.read_resource(unknown)


@pytest.mark.parametrize("written", ["2026-01-02T03:04:05", "2026-01-02", "2026-01-02T03:04:05+09:00"])
def test_a_time_of_change_has_a_zone(server, version, written):
    annotations = {"lastModified": written}
    server.resource("shop://terms", name="terms", annotations=annotations)(lambda: "None.")
    for offer in (server.tool, server.prompt):
        offer(lambda: ResourceLink(uri="shop://terms", name="terms", annotations=annotations), name="link")
    with Client(server, protocol_version=version) as client:
        blocks = client.call_tool("link").content[0], client.get_prompt("link").messages[0].content
        for each in (*client.list_resources(), *blocks):
            sent = datetime.fromisoformat(each.annotations.last_modified)
            assert sent == datetime.fromisoformat(written).astimezone()
