import hashlib
from contextlib import closing, contextmanager

from tests.support.scripted import Scripted

FRONT = {"name": "refunds", "description": "Pay a customer back"}
FILES = {
    "skill://refunds/SKILL.md": "---\nname: refunds\ndescription: Pay a customer back\n---\n",
    "skill://refunds/forms/request.md": "Amount:",
}


@contextmanager
def setup():
    listed = [
        {"uri": uri, "size": len(text), "digest": "sha256:" + hashlib.sha256(text.encode()).hexdigest()}
        for uri, text in FILES.items()
    ]
    with closing(Scripted("json")) as script:
        script.capabilities["extensions"] = {"io.modelcontextprotocol/skills": {}}
        script.on("skills/list", {"skills": [{"uri": listed[0]["uri"], "frontmatter": FRONT, "resources": listed}]})
        script.on("resources/read", lambda request: {"contents": [{"text": FILES[request.params["uri"]]}]})
        yield {"https://example.com/mcp": script.target}
