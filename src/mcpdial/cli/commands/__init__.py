"""One module for each command, which it holds as `command`. A module is loaded only when its command runs."""

COMPLETION_VARIABLE = "_MCPDIAL_COMPLETE"
SUMMARIES = {
    "servers": "List the servers in your configuration files",
    "info": "Show a server's identity, version and capabilities",
    "list": "List a server's tools, resources or prompts",
    "describe": "Show one tool in full, with an example call",
    "call": "Call a tool",
    "read": "Read a resource",
    "prompt": "Get a prompt",
    "watch": "Print a server's change events as they come",
    "check": "Find what a strict client will trip on in a server",
    "login": "Log in to a server with OAuth",
    "logout": "Forget the login to a server",
    "trust": "Approve a project's configuration file",
    "completion": "Print the script for shell completion",
    "gateway": "Serve any servers as one, over stdio or HTTP",
    "serve-demo": "Run the demo server for another client",
}
