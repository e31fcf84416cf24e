"""Skills, from folders as people save them."""

import os
import sys

import pytest

from mcpdial import Client, ConfigError, ServerError
from mcpdial.server import User
from mcpdial.skills import SkillError
from tests.support import calling
from tests.support.calling import Server

dial = calling.dial
FRONT = "---\nname: refunds\ndescription: Pay a café back\n---\n"
URI = "skill://refunds/SKILL.md"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse these names, or links")


def save(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def named(name):
    return FRONT.replace("refunds", name)


def serving(folder, *arguments, **options):
    (server := Server()).skills(folder, *arguments, **options)
    return server


def files_of(client):
    """Every file of every skill, verified."""
    skills = client.list_skills()
    return {file.uri: client.read_skill(each, file.uri).to_bytes() for each in skills for file in each.resources}


def test_front_matter_has_the_values_that_were_typed(tmp_path):
    more = "texts: [no, On, 12:30, 1_000, 010, 2026-01-02 10:00:00, '1']\n"
    more += "on: [true, False, null, -3, 1.5, 0x1F]\nnone:\n"
    with Client(serving(save(tmp_path, {"SKILL.md": FRONT.removesuffix("---\n") + more + "---\n"}))) as client:
        said = client.get_skill(URI).frontmatter
        assert said["texts"] == ["no", "On", "12:30", "1_000", "010", "2026-01-02 10:00:00", "1"]
        assert (said["on"], said["none"]) == ([True, False, None, -3, 1.5, 31], None)
        assert list(files_of(client)) == [URI]


@pytest.mark.parametrize("transport", ["stdio", "json", "in-process"])
def test_a_skill_is_listed_read_and_browsed(dial, tmp_path):
    files = {"SKILL.md": FRONT.encode(), "empty": b"", "a/b/logo.png": b"\x89PNG\0", "a/run.ts": b"x\r\n"}
    files["a/notes.txt"] = "é".encode("utf-16")
    client = dial(serving(save(tmp_path / "refunds-main", files)))
    assert client.list_skills() == [skill := client.get_skill(URI)]
    assert (skill.name, skill.description) == ("refunds", "Pay a café back")
    assert {name: client.read_skill(skill, name).to_bytes() for name in files} == files
    assert client.read_skill(skill, "empty").text == ""
    assert [(each.uri, each.mime_type) for each in client.list_resources()] == [(URI, "text/markdown")]
    children = {each.name: each.mime_type for each in client.read_directory("skill://refunds/a")}
    assert children.pop("run.ts").startswith("text/")
    assert children == {"b": "inode/directory", "notes.txt": "text/plain"}
    for operation, uri in [
        (client.get_skill, "skill://refunds/empty"),
        (client.get_skill, "skill://other/SKILL.md"),
        (client.read_directory, URI),
        (client.read_resource, "skill://refunds/a"),
        (client.read_resource, "skill://refunds/a/../SKILL.md"),
        (client.read_resource, "skill://refunds/a%2Frun.ts"),
    ]:
        with pytest.raises(ServerError, match="Unknown"):
            operation(uri)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + FRONT,
        FRONT.replace("\n", "\r\n"),
        "\ufeff" + FRONT.replace("\n", " \r\n"),
        FRONT.rstrip(),
        FRONT.replace("Pay a", ">-\n  Pay\n  a"),
        FRONT.replace(
            "back", "back # why\nday: 2024-01-31\nat: 2024-01-31 10:00:00\nv: 1.10\nok: no\nnone:\nall: [a, 1]"
        ),
    ],
)
def test_ways_to_save_the_main_file(tmp_path, text):
    with Client(serving(save(tmp_path, {"SKILL.md": text}))) as client:
        assert client.list_skills()[0].description == "Pay a café back"
        assert files_of(client) == {URI: text.encode()}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (FRONT.encode("utf-16"), "saved as UTF-8"),
        (FRONT.encode("cp1252"), "saved as UTF-8"),
        ("", "does not start with front matter"),
        ("\n" + FRONT, "does not start with front matter"),
        (FRONT.removesuffix("---\n"), "between lines of ---"),
        (FRONT.replace("Pay", "Use when: pay"), "line 3 of SKILL.md is not YAML.*quotes"),
        (FRONT.replace("\ndesc", "\n\tdesc"), "line 3 .*spaces"),
        (FRONT.replace("Pay", "*Pay"), "quotes"),
        (FRONT.replace("Pay", "\x07"), "special characters"),
        (FRONT.replace("Pay a café back", "''"), "description is empty"),
        ("---\nname: refunds\n---\n", "needs a name and a description"),
        ("---\n- a\n---\n", "needs a name and a description"),
        (named("Big Refunds"), "single hyphens, not 'Big Refunds'"),
        (named("2048"), "must be text"),
        (named("a\nname: b"), "twice"),
        (named("a\nday: !!timestamp 2024-13-01"), "month"),
        (named("a\ndeep:\n" + "- " * 1000), "recursion"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_bad_main_file_is_named_with_its_cause(tmp_path, content, cause):
    save(tmp_path, {"good/SKILL.md": FRONT, "worse/SKILL.md": content})
    with pytest.raises(ConfigError, match=f"(?s)worse cannot be served: .*{cause}"):
        serving(tmp_path)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "no SKILL.md in or under"),
        ({"a/SKILL.md": FRONT, "b/skill.md": FRONT}, "b cannot be served.*exactly SKILL.md"),
        ({"a/SKILL.md": FRONT, "b/SKILL.md.txt": FRONT}, "b cannot be served.*exactly SKILL.md"),
        ({"a/SKILL.md": FRONT, "a copy/SKILL.md": FRONT}, "a and .*a copy have one name, 'refunds'"),
        ({"SKILL.md": FRONT, "big": bytes(16 << 20)}, "16,777,216 bytes"),
        ({"SKILL.md": FRONT} | dict.fromkeys(map(str, range(512)), ""), "512 files"),
        pytest.param({"SKILL.md": FRONT, "caf\udce9": ""}, "caf.*not in UTF-8", marks=on_linux),
        pytest.param({"caf\udce9/a/SKILL.md": FRONT}, "caf.*not in UTF-8", marks=on_linux),
    ],
)
def test_a_bad_folder_is_named_with_its_cause(tmp_path, files, cause):
    with pytest.raises(ConfigError, match=cause):
        serving(save(tmp_path, files))


def test_bad_arguments(tmp_path):
    with pytest.raises(ConfigError, match="is not a folder"):
        serving(save(tmp_path, {"SKILL.md": FRONT}) / "SKILL.md")
    with pytest.raises(ConfigError, match="A prefix is a path"):
        serving(tmp_path, "a/..")
    with pytest.raises(ConfigError, match="Did you mean 'scopes'"):
        serving(tmp_path, scope="a")


@on_linux
def test_odd_names(dial, tmp_path):
    names = ["a b.md", "a%20b.md", "é/日本.md", "50%", "a#b?c", "{x}", "a:b", "a\\b", "a\nb", "a..b"]
    save(tmp_path / "my {team}" / "x", {"SKILL.md": FRONT} | {name: name for name in names})
    client = dial(serving(tmp_path, "/acme/"))
    (skill,) = client.list_skills()
    assert skill.uri == "skill://acme/my%20%7Bteam%7D/refunds/SKILL.md"
    assert [client.read_skill(skill, name).text for name in names] == names
    assert len(set(files_of(client).values())) == len(names) + 1


def test_hidden_files_and_leftovers_are_not_served(tmp_path):
    left = [".env", ".git/config", "a/.DS_Store", "SKILL.md~", "__pycache__/a.pyc", "node_modules/a", "Thumbs.db"]
    save(tmp_path / ".claude", {"x/SKILL.md": FRONT, ".old/SKILL.md": FRONT} | {f"x/{each}": "" for each in left})
    with Client(serving(tmp_path / ".claude")) as client:
        assert list(files_of(client)) == [URI]
        with pytest.raises(ServerError, match="Unknown"):
            client.read_resource("skill://refunds/.env")


@on_linux
def test_links_lead_to_skills_and_within_them(tmp_path):
    skill, top = save(tmp_path / "elsewhere", {"SKILL.md": FRONT}), tmp_path / "skills"
    top.mkdir()
    (top / "refunds").symlink_to(skill)
    (top / "again").symlink_to(top)
    (skill / "README.md").symlink_to("SKILL.md")
    os.mkfifo(skill / "pipe")
    with Client(serving(top)) as client:
        assert files_of(client) == dict.fromkeys([URI, "skill://refunds/README.md"], FRONT.encode())
    (top / "moved").symlink_to("nowhere")
    with pytest.raises(ConfigError, match=r"No such file.*moved"):
        serving(top)


@on_linux
@pytest.mark.parametrize("target", ["../secret", ".env", "..", "nowhere", "link"])
def test_a_link_out_of_a_skill_is_refused(tmp_path, target):
    save(tmp_path, {"x/SKILL.md": FRONT, "x/.env": "", "secret": ""})
    (tmp_path / "x/link").symlink_to(target)
    with pytest.raises(ConfigError, match="link is a link to something that is not one of its files"):
        serving(tmp_path)


def test_a_skill_in_a_skill_is_its_files_until_it_is_offered(tmp_path):
    server = serving(save(tmp_path, {"SKILL.md": FRONT, "late/SKILL.md": named("late"), "late/a": "a"}))
    with Client(server) as client:
        before = files_of(client)
        assert (len(client.list_skills()), len(before)) == (1, 3)
        server.skills(tmp_path / "late", "refunds")
        assert (len(client.list_skills()), files_of(client)) == (2, before)


def test_a_reload_is_all_or_nothing_and_reaches_the_including_server(dial, tmp_path):
    inner = serving(save(tmp_path, {"a/SKILL.md": FRONT, "b/SKILL.md": named("gone")}))
    (outer := Server(page_size=1)).include(inner, "inner")
    client = dial(outer)
    old, before = client.get_skill(URI), files_of(client)
    (tmp_path / "b/SKILL.md").unlink()
    save(tmp_path, {"a/SKILL.md": FRONT + "New", "c/SKILL.md": "bad"})
    with pytest.raises(ConfigError):
        inner.skills(tmp_path)
    assert files_of(client) == before
    with client.listen(resource_list=True) as events:
        inner.skills(save(tmp_path, {"c/SKILL.md": named("new")}))
        assert events.next(10).method == "notifications/resources/list_changed"
    assert files_of(client) == {URI: (FRONT + "New").encode(), "skill://new/SKILL.md": named("new").encode()}
    with pytest.raises(SkillError, match="get it again"):
        client.read_skill(old)


def test_no_read_misses_a_skill_that_is_being_reloaded(tmp_path):
    server = serving(save(tmp_path, {f"{number}/SKILL.md": named(f"n{number}") for number in range(20)}))
    seen = []
    with Client(server) as client:
        # Each change is announced from inside the reload.
        server._registry._announce = lambda *_, **__: seen.append(len(client.list_skills(fresh=True)))
        server.skills(tmp_path)
    assert seen == [20] * 20


def test_a_name_that_is_taken_changes_nothing(tmp_path):
    server = serving(save(tmp_path / "one", {"SKILL.md": FRONT}))
    with pytest.raises(ConfigError, match="already"):
        server.skills(save(tmp_path / "two", {"a/SKILL.md": named("a"), "b/SKILL.md": FRONT}))
    with Client(server) as client:
        assert list(files_of(client)) == [URI]
        server.remove(URI)
        assert client.list_skills() == []


@pytest.mark.parametrize("transport", ["in-process"])
def test_scopes_and_visible_cover_every_file(dial, tmp_path):
    async def identify(request, call_next):
        request.user = User(request.meta.get("user", "bob"), request.meta.get("scopes", ""))
        return await call_next(request)

    save(tmp_path, {"SKILL.md": FRONT, "a/b": "b"})
    (server := Server(middleware=[identify])).skills(tmp_path, scopes="read", visible=lambda user: user.id == "ann")
    client, file = dial(server), "skill://refunds/a/b"
    assert client.list_skills() == client.list_resources() == []
    for operation, uri in [(client.get_skill, URI), (client.read_resource, file), (client.read_directory, file[:-2])]:
        with pytest.raises(ServerError, match="Unknown"):
            operation(uri)
    with pytest.raises(ServerError, match="scope read"):
        client.read_resource(file, meta={"user": "ann"})
    assert client.read_skill(URI, "a/b", meta={"user": "ann", "scopes": "read"}).text == "b"
