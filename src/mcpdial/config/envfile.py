r"""Reads an env file as VS Code does. The dotenv libraries for Python would turn `"C:\tools"` into a tab."""

import re

_SETTING = re.compile(
    r"""^[ \t]*+(?:export[ \t]++)?(?P<name>[^\s=:\#]++)[ \t]*+[=:](?:
        [ \t]*+(?P<quote>["'`])
        (?P<quoted>(?:\\(?P=quote)|(?!(?P=quote))[\s\S])*?|.*?)  # over several lines, or with bare quotes inside
        (?P=quote)[ \t]*+(?:\#.*)?$
        |(?P<plain>.*)
    )""",
    re.MULTILINE | re.VERBOSE,
)
_WINDOWS_PATH = re.compile(r"(?:^|[;=])(?:[A-Za-z]:|\\|\.\.?|~|%\w+%)\\")


def read_env(text: str, comment: str) -> dict[str, str]:
    """`comment` is a pattern for what starts one in an unquoted value. Raises ValueError, with the cause."""
    values = {}
    for found in _SETTING.finditer(text):
        name, value = found["name"], found["quoted"]
        if value is None:
            value = re.split(comment, found["plain"], maxsplit=1)[0].strip()
        elif found["quote"] == '"':
            value = value.replace(r"\n", "\n").replace(r"\r", "\r")
            if value != found["quoted"] and _WINDOWS_PATH.search(found["quoted"]):
                raise ValueError(
                    rf"in its env file, {name} is a Windows path in double quotes, where \n and \r are line breaks. "
                    "Put it in single quotes"
                )
        values[name] = value
    return values
