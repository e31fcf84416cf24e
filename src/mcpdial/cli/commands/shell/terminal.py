"""The shell at a terminal: its prompt, its history and Tab."""

import json
import sys
from hashlib import sha256
from pathlib import Path

from click.shell_completion import ShellComplete, split_arg_string

from .... import ConfigError
from ...._files import data_folder, decode_stored, write_whole
from ...._logs import logger
from ...output import eprint, status
from .runner import Shell, read_command

if sys.platform != "win32":  # whose console edits lines by itself
    import readline

FORMAT_VERSION = 1
MAX_HISTORY, MAX_REMEMBERED = 1000, 4096
LOCK_WAIT = 2.0


def interact(shell: Shell, typed: str) -> int:
    history = History(data_folder() / "history" / f"{sha256(ascii(typed).encode()).hexdigest()[:32]}.json")
    _set_up_editing(shell, history.load())
    eprint([("Connected. `help` lists the commands, Tab completes, and Ctrl-D leaves.", "dim")])
    while not shell.has_ended:
        try:
            text = read_command(lambda is_continued: input("... " if is_continued else "mcpdial> "))
            history.add(text)
            shell.run(text)
        except ConfigError as error:
            shell.fail(error)
        except KeyboardInterrupt:  # it ends the line or the command, and the connection stays
            status()
            eprint()
        except EOFError:
            eprint()
            break
    return 0


def _set_up_editing(shell: Shell, earlier: list[str]) -> None:
    if sys.platform == "win32":
        return
    matches: list[str] = []

    def complete(start: str, number: int) -> str | None:
        if number == 0:
            words = split_arg_string(readline.get_line_buffer()[: readline.get_begidx()])
            found = ShellComplete(shell, {"obj": shell.server}, "", "").get_completions(words, start)
            names = [each.value for each in found if each.type == "plain"]
            matches[:] = [name if name.endswith("=") else f"{name} " for name in names]
        return matches[number] if number < len(matches) else None

    readline.set_completer(complete)
    readline.set_completer_delims(" \t")
    readline.parse_and_bind("bind ^I rl_complete" if "libedit" in (readline.__doc__ or "") else "tab: complete")
    for line in earlier:
        readline.add_history(line)


class History:
    """One server's commands, in a file that only the user can read."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._is_usable = True

    def load(self) -> list[str]:
        try:
            return decode_stored(self._path.read_bytes(), FORMAT_VERSION, list[str], "commands")
        except FileNotFoundError:
            pass
        except OSError as error:
            self._give_up(f"it cannot be read: {error.strerror}")
        except ValueError as problem:
            self._give_up(f"it {problem}")
        return []

    def add(self, text: str) -> None:
        """Not one that starts with a space, which is how shells keep a secret out."""
        from filelock import FileLock

        if not (self._is_usable and text[:1].strip() and len(text) <= MAX_REMEMBERED):
            return
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(self._path.with_name("history.lock"), timeout=LOCK_WAIT, mode=0o600):
                commands = [*(each for each in self.load() if each != text), text][-MAX_HISTORY:]
                if self._is_usable:
                    write_whole(self._path, json.dumps({"version": FORMAT_VERSION, "commands": commands}))
        except OSError as error:
            self._give_up(error.strerror or "it is locked")

    def _give_up(self, cause: str) -> None:
        self._is_usable = False
        logger.warning("No history is kept in %s: %s.", self._path, cause)
