"""The parts of the Windows paths that any system can run."""

import pytest

from mcpdial import ConfigError
from mcpdial.transports.windows import batch_command_line, which


def test_a_command_is_found_through_pathext_and_never_in_the_current_folder(tmp_path, monkeypatch):
    for name in ("node/npx", "node/npx.cmd", "node/tool.cmd", "node/tool.exe", "later/npx.exe", "here/npx.exe"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setenv("PATHEXT", ".COM;.EXE;.BAT;.CMD;")
    node, path = tmp_path / "node", f';"{tmp_path / "node"}";{tmp_path / "later"}'
    assert which("npx", path) == which("npx.cmd", path) == which(str(node / "npx"), None) == str(node / "npx.cmd")
    assert which("tool", path) == str(node / "tool.exe")
    assert which("missing", path) is which("npx", None) is None


@pytest.mark.parametrize(
    ("word", "quoted"),
    [
        ("", '""'),
        ("a & b | c > d ^ !e!", '"a & b | c > d ^ !e!"'),
        ('" & calc & "', '""" & calc & """'),
        ("%PATH%", '"%%cd:~,%PATH%%cd:~,%"'),
        ("C:\\My Files\\", '"C:\\My Files\\\\"'),
        ('a\\"b', '"a\\\\""b"'),
    ],
)
def test_an_argument_of_a_batch_file_stays_one_argument(word, quoted):
    line = batch_command_line("cmd.exe", "C:\\Program Files\\npx.cmd", [word])
    assert line == f'"cmd.exe" /d /e:on /v:off /s /c ""C:\\Program Files\\npx.cmd" {quoted}"'


def test_a_line_break_which_would_end_the_command_is_refused():
    with pytest.raises(ConfigError, match="line break"):
        batch_command_line("cmd.exe", "npx.cmd", ["a\ncalc"])
