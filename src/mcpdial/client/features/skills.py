"""Fetches a skill's entry and files."""

from ..._wire import methods
from ...errors import ConfigError, printable
from ...skills import SkillError, locate, verify
from ...types import ResourceContents
from ...types.skills import Skill
from ..call import Call
from .cache import Cache
from .requests import Requests


async def get_skill(requests: Requests, uri: str, call: Call) -> Skill:
    result = await requests.result(methods.GET_SKILL, {"uri": uri}, call)
    skill: Skill = requests.typed(methods.GET_SKILL, result.get("skill"))
    if skill.uri != uri:
        raise SkillError(f"{requests.server_name}: asked for the skill {uri}, it gave {printable(skill.uri, 200)}.")
    return skill


async def read_skill(requests: Requests, cache: Cache, skill: Skill | str, path: str, call: Call) -> ResourceContents:
    if isinstance(skill, str):
        skill = await get_skill(requests, skill, call)
    try:
        uri, entry = locate(skill, path)
        parts: list[ResourceContents] = (await requests.value(methods.READ_RESOURCE, {"uri": uri}, call)).contents
        if len(parts) != 1:
            raise ValueError(f"the server sent {len(parts)} parts for one file")
        verify(skill, uri, entry, parts[0].to_bytes())
    except ConfigError:
        raise
    except ValueError as fault:
        cache.drop(methods.LIST_SKILLS, methods.GET_SKILL, methods.READ_RESOURCE)
        what = printable(f"{path} of the skill {skill.uri} cannot be used: {fault}", 600)
        raise SkillError(f"{requests.server_name}: {what}. If the skill has changed, get it again.") from None
    return parts[0]
