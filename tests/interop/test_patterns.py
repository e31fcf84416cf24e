"""The validator's patterns against node's RegExp."""

import json
import random
import subprocess

from mcpdial.schemas import Validator

PIECES = r"""a b c k 1 8 - - . , _ < > && ~~ : é [ [ [^ ] ] ] ( ) ) (?: (?= (?! (?<= (?<! (?<n> \k<n> \k { } {1} {1,2}
{,2} * + ? | ^ $ \w \d \s \W \S \D \< \> \- \_ \/ \. \a \e \h \é \: \" \# \& \b \B \0 \1 \2 \01 \8 \c \cJ \c1 \x4 \x41
\u00e9 \u1 \\ \] \[ \n \p \,"""
CHARACTERS = 'abck18-.,_<>&~:[]{}\\/ehA" #\n\0\1\buxp4^'
JUDGE = """
const [patterns, texts] = JSON.parse(require("fs").readFileSync(0));
const judge = (pattern) => { try { return texts.map((text) => RegExp(pattern).test(text)); } catch { return null; } };
console.log(JSON.stringify(patterns.map(judge)));
"""


def test_whatever_node_compiles_matches_the_same_texts():
    chance = random.Random(0)
    bodies = ["".join(chance.choices(PIECES.split(), k=chance.randint(1, 6))) for _ in range(5000)]
    patterns = [chance.choice(["%s", "^%s$", "[%s]", "^[%s]+$"]) % each for each in bodies]
    texts = ["", *CHARACTERS, *("".join(chance.choices(CHARACTERS, k=2)) for _ in range(60))]
    run = subprocess.run(["node", "-e", JUDGE], input=json.dumps([patterns, texts]).encode(), capture_output=True)
    judged = {pattern: each for pattern, each in zip(patterns, json.loads(run.stdout), strict=True) if each}
    assert len(judged) > 2500
    for pattern, expected in judged.items():
        validator = Validator({"pattern": pattern})
        assert [not validator.faults(each) for each in texts] == expected, pattern
