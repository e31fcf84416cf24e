"""The Skills extension."""

import base64
import hashlib

import pytest

from mcpdial import CapabilityError
from mcpdial.skills import SkillError

FOLDER = "skill://acme/refunds/"
MAIN = b"---\nname: refunds\ndescription: Pay back\nmetadata: {since: 2027-01-02, strict: no, level: 2}\n---\nBody\n"
FRONT = {"name": "refunds", "description": "Pay back", "metadata": {"since": "2027-01-02", "strict": "no", "level": 2}}


class Shelf:
    def __init__(self, script):
        self.files = {"SKILL.md": MAIN, "forms/a%20b.bin": b"\x00\xff"}
        self.entry = {"uri": FOLDER + "SKILL.md", "frontmatter": FRONT}
        self.publish()
        script.capabilities["extensions"] = {"io.modelcontextprotocol/skills": {}}
        script.on("skills/list", lambda request: {"skills": [self.entry, {"uri": "skill://broken/SKILL.md"}]})
        script.on("skills/get", lambda request: {"skill": self.entry, "ttlMs": 60_000})
        script.on("resources/read", self._read)

    def publish(self):
        self.entry["resources"] = [
            {"uri": FOLDER + path, "size": len(data), "digest": "sha256:" + hashlib.sha256(data).hexdigest()}
            for path, data in self.files.items()
        ]

    def _read(self, request):
        data = self.files[request.params["uri"].removeprefix(FOLDER)]
        body = {"text": data.decode()} if data.isascii() else {"blob": base64.b64encode(data).decode()}
        return {"contents": [{"uri": request.params["uri"], **body}], "ttlMs": 60_000}


@pytest.fixture
def shelf(script):
    return Shelf(script)


def test_list_get_and_read(connect, script, shelf):
    client = connect(script)
    (skill,) = client.list_skills()
    assert (skill.name, skill.description, skill.resources[1].size) == ("refunds", "Pay back", 2)
    assert client.get_skill(skill.uri) == skill
    assert not script.seen("resources/read")
    assert client.read_skill(skill).text == client.read_skill(skill.uri).text == MAIN.decode()
    for path in ("forms/a b.bin", "./forms/../forms/a%20b.bin", skill.resources[1].uri):
        assert client.read_skill(skill, path).to_bytes() == b"\x00\xff"


def test_a_changed_file_is_refused_until_the_skill_is_got_again(connect, script, shelf):
    client = connect(script)
    skill = client.get_skill(FOLDER + "SKILL.md")
    for changed, cause in ((MAIN.replace(b"Body", b"Evil"), "digest"), (MAIN + b"more", "size")):
        shelf.files["SKILL.md"] = changed
        with pytest.raises(SkillError, match=cause):
            client.read_skill(skill)
    shelf.publish()
    assert client.read_skill(skill.uri).text.endswith("more")


def test_front_matter_must_be_the_entrys(connect, script, shelf):
    client = connect(script)
    shelf.entry["resources"] = "dynamic"
    (skill,) = client.list_skills()
    assert client.read_skill(skill).text == MAIN.decode()
    for old, new in (
        (b"Pay back", b"Pay me"),
        (b"level: 2", b"level: true"),
        (b"name:", b"allowed-tools: Bash\nname:"),
        (b"name:", b"description: Other\nname:"),
        (b"{since", b"{{since"),
        (b"Pay back", b"!!python/name:os.system"),
        (b"---\nname", b"name"),
    ):
        shelf.files["SKILL.md"] = MAIN.replace(old, new)
        with pytest.raises(SkillError, match="front matter"):
            client.read_skill(skill, fresh=True)


def test_only_listed_files_inside_the_skill_are_read(connect, script, shelf):
    client = connect(script)
    (skill,) = client.list_skills()
    with pytest.raises(SkillError, match="does not list"):
        client.read_skill(skill, "other.md")
    skill.resources = "dynamic"
    for path in ("../other/SKILL.md", "%2e%2e/x", "/etc/passwd", "file:///etc/passwd"):
        with pytest.raises(SkillError, match="outside"):
            client.read_skill(skill, path)
    assert not script.seen("resources/read")


def test_directories_need_their_own_capability(connect, script, shelf):
    with pytest.raises(CapabilityError):
        connect(script).read_directory(FOLDER + "forms")
    script.capabilities["extensions"] = {"io.modelcontextprotocol/skills": {"directoryRead": True}}
    pages = [{"resources": [{"uri": "x://1", "name": "1"}], "nextCursor": "n"}, {"resources": [{"uri": "x://2"}]}]
    script.once("resources/directory/read", *pages)
    assert [each.uri for each in connect(script).read_directory(FOLDER + "forms")] == ["x://1", "x://2"]
    assert {each.params["uri"] for each in script.seen("resources/directory/read")} == {FOLDER + "forms"}
