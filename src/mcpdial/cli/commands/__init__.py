"""One module for each command, which it holds as `command`. A module is loaded only when its command runs."""

from importlib import import_module

import click

COMPLETION_VARIABLE = "_MCPDIAL_COMPLETE"
SUMMARIES = {
    "info": "Show a server's identity, version and capabilities",
    "list": "List a server's tools, resources, prompts or skills",
    "describe": "Show one tool in full, with an example call",
    "search": "Search the tools of all configured servers",
    "call": "Call a tool",
    "read": "Read a resource or a skill",
    "prompt": "Get a prompt",
    "task": "Show, collect or cancel a task",
    "watch": "Print a server's change events as they come",
    "request": "Send any request",
    "start": "Keep a server's connection in the background",
    "stop": "End a server that was started",
    "shell": "Run commands on one connection",
    "servers": "List the servers in your configuration files",
    "add": "Give a server a name, in mcpdial's own file",
    "remove": "Take a server out of mcpdial's own file",
    "export": "Print a server's entry for a host's file",
    "trust": "Approve a project's configuration file",
    "login": "Log in to a server with OAuth",
    "logout": "Forget the login to a server",
    "completion": "Print the script for shell completion",
    "gateway": "Serve any servers as one, over stdio or HTTP",
    "check": "Find what a strict client will trip on in a server",
    "diff": "Compare a server with its saved definitions",
    "serve-demo": "Run the demo server for another client",
}
LONG_RUNNING = {"gateway", "serve-demo", "shell", "watch"}
# The rows of --help, by job. Related commands share a row, so that it all fits 24 lines of 80 columns.
JOBS = {
    "Explore": {
        "info, list, describe": "A server; what it offers; one tool in full",
        "search": "Find a tool in all configured servers",
    },
    "Use": {
        "call, read, prompt": "A tool; a resource or a skill; a prompt",
        "task, watch, request": "A long call; changes; any raw request",
    },
    "Keep state": {"start, stop, shell": "In the background; or for many commands"},
    "Configure": {
        "servers, add, remove": "Servers by name, yours and your editors'",
        "export, trust": "An entry for a host; approve a project's",
        "login, logout": "OAuth",
        "completion": "Tab for bash, zsh and fish",
    },
    "Test": {"check, diff": "Against the specification; a saved file"},
    "Serve": {"gateway, serve-demo": "Any servers as one; the demo server"},
}


def load(name: str) -> click.Command:
    command: click.Command = import_module(f"{__name__}.{name.replace('-', '_')}").command
    command.name, command.short_help = name, SUMMARIES[name]
    return command
