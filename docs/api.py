"""Writes the API reference, from the docstrings, into the folder that it is given. `make docs` runs it."""

import inspect
import sys
import types
import warnings
from pathlib import Path
from typing import Unpack, get_args, get_origin

import pdoc
from pdoc import doc

import mcpdial

MODULES = [
    "mcpdial",
    "mcpdial.auth",
    "mcpdial.server",
    "mcpdial.gateway",
    "mcpdial.testing",
    "mcpdial.schemas",
    "mcpdial.skills",
    "mcpdial.adapters.langchain",
    "mcpdial.adapters.pydantic_ai",
    "mcpdial.adapters.openai_agents",
]
# What the adapters import. Stand-ins spare the installing of three agent frameworks.
FRAMEWORKS = """agents.mcp langchain.agents.middleware langchain_core.messages langchain_core.tools langgraph.errors mcp
    pydantic_ai pydantic_ai.messages pydantic_ai.tools pydantic_ai.toolsets"""
# By class, and so for its subclasses: members that have no underscore only because other parts of mcpdial use them.
INTERNAL = {
    "McpError": "with_hint with_details describe",
    "Stdio": "hidden secrets is_stand_in channel_factory",
    "Http": "hidden secrets is_stand_in channel_factory new_hold",
    "Auth": """varies_by_call for_call bind repository has_secrets obtain renew may_obtain obtaining own_hosts accepts
        check_issuer signer""",
    "ModelTools": "run prepare",
    "Request": """client output ask_client scopes is_personal may_be_task started_at error is_over task on_end
        new_timeout user_id caller authorize size has_middleware announce is_announced job member_of __init__""",
    "Context": "__init__",
    "Server": "transport",
    "Verifier": "for_server",
}


class StandIn(type):
    """A class that has every attribute, and takes any type parameters."""

    def __getattr__(cls, name):
        return stand_in(name)

    def __getitem__(cls, parameters):
        return cls


def stand_in(name):
    if name.startswith("_"):
        raise AttributeError(name)
    return StandIn(name, (), {"__module__": "builtins"})


def tidy_class(cls):
    """pdoc would leave out what a class inherits from one that is not exported, such as `Client.close`."""
    hidden = {name for base in cls.obj.__mro__ for name in INTERNAL.get(base.__name__, "").split()}
    ours = [each for each in cls.members.values() if each.taken_from[0].startswith("mcpdial")]
    if isinstance(cls.obj, StandIn):  # an adapter, whose framework documents the hooks
        hidden |= {each.name for each in ours if each.name != "__init__" and not each.docstring}
    cls.own_members, cls.inherited_members = [each for each in ours if each.name not in hidden], {}
    bases = [base for base in cls.bases if base[1] in mcpdial.__all__ or not base[0].startswith("mcpdial")]
    cls.bases = [(module, name, name) for module, name, _ in bases]
    cls.docstring = cls.docstring if cls.obj.__doc__ else ""  # not its base's
    for member in cls.own_members:
        value = inspect.getattr_static(cls.obj, member.name, None)
        if isinstance(member, doc.Function):
            tidy_function(member)
            if inspect.isfunction(value) and value.__code__.co_qualname.startswith("blocking."):
                member.funcdef = "def"  # pdoc sees the async twin that it wraps
        elif member.docstring == type(value).__doc__:
            member.docstring = ""  # that of a field's descriptor


def tidy_function(function):
    function.decorators = [each for each in function.decorators if each == "@classmethod"]
    parameters = [
        each.replace(annotation=types.GenericAlias(Unpack, get_args(each.annotation)))  # 3.11 writes *<class 'X'>
        if get_origin(each.annotation) is Unpack
        else each
        for each in function.signature.parameters.values()
    ]
    function.signature = function.signature.replace(parameters=parameters)


def prepare():
    for name in FRAMEWORKS.split():
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__getattr__ = stand_in
    vars(mcpdial).update({name: getattr(mcpdial, name) for name in mcpdial.__all__})  # some load on first use

    for module in map(doc.Module.from_name, MODULES):
        for name, member in module.members.items():
            if isinstance(member, doc.Class):
                tidy_class(member)
            elif isinstance(member, doc.Function):
                tidy_function(member)
            elif isinstance(member, doc.Variable):
                member.docstring = docstring_at_definition(name, member.default_value)


def docstring_at_definition(name, value):
    """A type alias does not know its module, so pdoc does not find the text under it."""
    holders = [
        each for key, each in sys.modules.copy().items() if key.startswith("mcpdial.") and vars(each).get(name) is value
    ]
    return "".join(pdoc.doc_ast.walk_tree(each).var_docstrings.get(name, "") for each in holders)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="pdoc")  # about private members' annotations and inherited keys
    prepare()
    pdoc.render.configure(show_source=False, footer_text=f"mcpdial {mcpdial.__version__}")
    pdoc.pdoc(*MODULES, output_directory=Path(sys.argv[1]))
