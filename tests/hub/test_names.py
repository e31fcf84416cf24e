import re
import subprocess
import sys

from hypothesis import given
from hypothesis import strategies as st

from mcpdial.hub.names import prefix_of, public_names

NAMES = st.text("ab_-. 1é\n", max_size=5) | st.text(max_size=90) | st.text("ab_", min_size=35, max_size=80)


@given(st.dictionaries(NAMES, st.sets(NAMES, max_size=6), max_size=5))
def test_names_are_valid_and_unique(servers):
    names = [name for server, tools in servers.items() for name in public_names(prefix_of(server), tools).values()]
    assert all(re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name) for name in names)
    assert len(set(names)) == sum(map(len, servers.values()))


def test_good_names_are_kept_and_a_tool_cannot_take_anothers():
    assert public_names(prefix_of("my-files_2"), ["read_file"]) == {"read_file": "my-files_2__read_file"}
    taken = public_names("", ["a.b"])["a.b"]
    assert len(set(public_names("", ["a.b", taken]).values())) == 2


def test_the_hub_is_loaded_on_first_use():
    code = """
import sys, mcpdial
assert not [name for name in sys.modules if name.startswith("mcpdial.hub")]
assert "Hub" in dir(mcpdial) and not hasattr(mcpdial, "Hbu")
from mcpdial import *
assert Hub.__name__ == "Hub"
assert not {"openai", "anthropic", "google.genai", "aiohttp", "dotenv", "filelock"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
