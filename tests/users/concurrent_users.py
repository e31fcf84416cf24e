"""Many users at once on one client or hub, each doing things at random and checking that all they get is theirs."""

import contextvars
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from mcpdial import AsyncToolbox, AuthError, ConfigError, OutputValidationError, RequestTimeoutError, Toolbox
from mcpdial.auth import Bearer
from tests.support.runtimes import Cancelled
from tests.users.per_user_server import token_of

WAYS = ["function", "header", "cookie", "view"]
current = contextvars.ContextVar("person", default=None)


def current_token():
    person = current.get()
    return person.next_token() if person else token_of("service")


def answer_as_current(params):
    person = current.get()
    return person.answer(params) if person else {"action": "accept", "content": {"name": "nobody"}}


def shared_options(way):
    """The `auth` and the other options of the client or hub that everyone uses."""
    if way == "function":
        return Bearer(current_token), {"on_elicitation": answer_as_current}
    return Bearer(token_of("service")), {} if way == "view" else {"on_elicitation": answer_as_current}


class Person:
    """`source` is a client, or a hub whose server is called `s`. `expire(token)` makes the server refuse it."""

    def __init__(self, name, runtime, source, way, expire, seed):
        self.name, self._runtime, self._source, self._way, self._expire = name, runtime, source, way, expire
        self._random = random.Random(f"{seed} {name}")
        self._is_hub = hasattr(source, "status")
        self._prefix = "s__" if self._is_hub else ""
        self._number, self._stale = 0, []
        self.faults, self.done = [], Counter()

    def next_token(self):
        return self._stale.pop() if self._stale else token_of(self.name, self._number)

    def answer(self, params):
        self._see("form", params.message)
        return {"action": "accept", "content": {"name": self.name}}

    def _see(self, what, *marks):
        self.done[what] += 1
        if set(marks) != {self.name}:
            self.faults.append(f"{self.name} got the {what} of {sorted(set(marks)) or 'nobody'}")

    def _face(self):
        """What to call, and with which options."""
        if self._way == "view":
            own = {"auth": Bearer(self.next_token())}
            own = {"per_server": {"s": own}} if self._is_hub else own
            return self._source.for_user(self.name, on_elicitation=self.answer, **own), {}
        if self._way == "function":
            return self._source, {}
        name, scheme = ("Cookie", "login=") if self._way == "cookie" else ("Authorization", "Bearer ")
        return self._source, {"headers": {name: scheme + self.next_token()}}

    def _start(self, function, *args, **options):
        def plain():
            current.set(self)
            return function(*args, **options)

        async def awaited():
            return await plain()

        return self._runtime.start(awaited if self._runtime.is_async else plain)

    def _run(self, function, *args, **options):
        return self._start(function, *args, **options).result()

    def _lister(self):
        """A hub's listings take no headers, but those of its clients do."""
        face, options = self._face()
        return (face["s"] if self._is_hub and options else face), options

    def _call(self, name, **more):
        face, options = self._face()
        return self._start(face.call_tool, self._prefix + name, {"user": self.name}, **options, **more)

    def call(self):
        self._see("result", self._call(self._random.choice(["whoami", f"only_{self.name}"])).result().text)

    def ask(self):
        self._see("result", self._call("ask").result().text)

    def get_a_wrong_result(self):
        with suppress(OutputValidationError):
            self._call("broken").result()
            self.faults.append(f"a wrong result for {self.name} was accepted")

    def give_up(self):
        job = self._call("slow", max_time=self._random.uniform(0.01, 0.1))
        if job.cancel and self._random.random() < 0.5:
            job.cancel()
        with suppress(RequestTimeoutError, Cancelled, OutputValidationError):
            self._see("result", job.result().text)

    def list_things(self):
        face, options = self._lister()
        kind = self._random.choice(["tools", "prompts", "resources"])
        items = self._run(getattr(face, f"list_{kind}"), fresh=self._random.random() < 0.3, **options)
        self._see(kind, *(item.description or item.name for item in items))

    def read(self):
        face, options = self._face()
        self._see("resource", self._run(face.read_resource, "x://mine", **options).text)

    def discover(self):
        face, options = self._face()
        self._see("instructions", self._run((face["s"] if self._is_hub else face).discover, **options).instructions)

    def listen(self):
        face, options = self._lister()
        is_hub = hasattr(face, "status")
        events = face.listen(resources={"s": ["x://mine"]} if is_hub else ["x://mine"], **options)
        enter, leave = ("__aenter__", "__aexit__") if self._runtime.is_async else ("__enter__", "__exit__")
        self._run(getattr(events, enter))
        try:
            with suppress(RequestTimeoutError):  # a legacy server has nothing to say to a second subscriber
                if not (event := self._run(events.next, 0.2)).missed:
                    self._see("event", event.uri.rpartition("/")[2])
        finally:
            self._run(getattr(events, leave), None, None, None)

    def _toolbox(self):
        face, options = self._face()
        return (AsyncToolbox if self._runtime.is_async else Toolbox)(face, "anthropic"), options

    def define_tools(self):
        toolbox, options = self._toolbox()
        if not options:
            self._see("definitions", *(each["description"] for each in self._run(toolbox.definitions)))

    def use_a_toolbox(self):
        toolbox, options = self._toolbox()
        use = {"type": "tool_use", "id": "1", "name": f"{self._prefix}only_{self.name}", "input": {"user": self.name}}
        (message,) = self._run(toolbox.run, {"content": [use]}, **options)
        self._see("model's result", message["content"][0]["content"][0]["text"])

    def lose_the_token(self):
        """It is used once more after it has expired. A function then gives the next one, and nothing fails."""
        self._expire(old := token_of(self.name, self._number))
        self._number, self._stale = self._number + 1, [old]
        with suppress(*[] if self._way == "function" else [AuthError, ConfigError]):
            self._see("result", self._call("whoami").result().text)
        self._stale.clear()

    def act(self, steps, without=()):
        actions = [self.call, self.call, self.ask, self.get_a_wrong_result, self.give_up, self.list_things]
        actions += [self.define_tools, self.read, self.discover, self.listen, self.use_a_toolbox, self.lose_the_token]
        for action in self._random.choices([each for each in actions if each.__name__ not in without], k=steps):
            try:
                action()
            except Exception as error:
                self.faults.append(f"{self.name} could not {action.__name__}: {error!r}")


def run_concurrent_users(runtime, source, way, expire, *, seed, users=8, steps=12, without=()):
    """What went wrong, and how often each kind of thing was seen."""
    people = [Person(f"user{n}", runtime, source, way, expire, seed) for n in range(users)]
    with ThreadPoolExecutor(users) as pool:
        list(pool.map(lambda person: person.act(steps, without), people))
    return [fault for person in people for fault in person.faults], sum((each.done for each in people), Counter())
