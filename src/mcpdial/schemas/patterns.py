r"""Rewrites a pattern from JavaScript's lax syntax (ECMA-262, Annex B) into the strict one that the validator reads.

Servers copy their patterns from code, where `[\w-.]`, `\<` and a lone brace are plain characters. What other languages
mean by `\A`, `\z`, `\Z`, `\pL` and `\x{41}` is kept, since nobody writes those for letters.
"""

import re

# A longer pattern is left as it is, since rewriting it would take too long.
MAX_LENGTH = 100_000

_PROPERTY = r"[pP](?:\{[A-Za-z^][\w =^&:-]*+\}|[CLMNPSZ])"
_CODE = r"[ux]\{[0-9A-Fa-f]++\}|x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4}|c[A-Za-z]|[0-3][0-7]{0,2}|[4-7][0-7]?"
_ESCAPE = rf"\\(?:{_PROPERTY}|{_CODE}|.)"
_QUANTIFIER = r"[*+?]|\{[0-9]++(?:,[0-9]*+)?\}"
_TOKEN = re.compile(
    rf"\[(?:\\.|[^\]\\])*+\]?|\\[1-9][0-9]*+|\\k<[\w$]++>|{_ESCAPE}|\(\?(?:P?<(?![=!])|[=!])?|{_QUANTIFIER}|.",
    re.DOTALL,
)
_CLASS_ATOM = re.compile(rf"\\c[0-9_]|{_ESCAPE}|.", re.DOTALL)
_SET = re.compile(r"\\(?:[dDsSwW]|[pP].+)")


def in_strict_syntax(pattern: str) -> str:
    if len(pattern) > MAX_LENGTH:
        return pattern
    tokens = _TOKEN.findall(pattern)
    named = tokens.count("(?<") + tokens.count("(?P<")
    groups = tokens.count("(") + named
    written: list[str] = []
    opened: list[int] = []
    for token, following in zip(tokens, [*tokens[1:], ""], strict=False):
        if token[0] == "(":
            opened.append(len(written))
        elif token == ")" and opened:
            start = opened.pop()
            if written[start] in ("(?=", "(?!") and re.fullmatch(_QUANTIFIER, following):
                written[start], token = f"(?:{written[start]}", "|(?!))"  # only a choice may be repeated
                written.append(")")
        elif token[0] == "[":
            token = _class(token)
        elif token in ("{", "}", "]"):
            token = "\\" + token
        elif token.startswith("\\k<"):
            token = token if named else token[1:]
        elif re.fullmatch(r"\\[1-9][0-9]*", token):
            is_reference = len(token) < 7 and int(token[1:]) <= groups
            token = token if is_reference else "".join(map(_atom, _CLASS_ATOM.findall(token)))
        elif token == r"\Z":  # Python's spelling
            token = r"\z"
        elif token not in (r"\A", r"\B", r"\z"):
            token = _atom(token)
        written.append(token)
    return "".join(written)


def _class(token: str) -> str:
    start = "[^" if token.startswith("[^") else "["
    atoms = _CLASS_ATOM.findall(token, len(start))
    if atoms[-1:] != ["]"]:
        return token
    written, at = [start], 0
    while at < len(atoms) - 1:
        if atoms[at + 1] == "-" and at + 3 < len(atoms):
            low, high = atoms[at], atoms[at + 2]
            dash = r"\-" if _SET.fullmatch(low) or _SET.fullmatch(high) else "-"  # a set cannot end a range
            written += [_member(low), dash, _member(high)]
            at += 3
        else:
            written.append(_atom(atoms[at]) if at in (0, len(atoms) - 2) else _member(atoms[at]))
            at += 1
    return "".join(written) + "]"


def _member(atom: str) -> str:
    return r"\-" if atom == "-" else _atom(atom)


def _atom(text: str) -> str:
    """One character or escape, with the same meaning in a class and outside."""
    if text[0] != "\\" or len(text) == 1:
        return text
    if text[1] in "01234567":
        return rf"\x{int(text[1:], 8):02x}"
    if text[1] == "c":
        return rf"\x{ord(text[2]) % 32:02x}" if text[2:] else r"\\c"
    if len(text) > 2 or text[1] in r"bdDfnrsStvwW^$\.*+?()[]{}|/-":
        return text
    # In hex, lest the character join what is before it, as in `\1\8` or `a{1\,2}`.
    return rf"\x{ord(text[1]):02x}" if text[1].isascii() else text[1]
