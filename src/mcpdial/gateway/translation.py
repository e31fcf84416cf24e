"""What an upstream has sent, in the form that the caller's version of the protocol has for it."""

from typing import Any

from .._logs import logger
from .._wire import methods, names
from .._wire.codec import Json
from .._wire.envelope import meta_of
from ..errors import (
    AuthError,
    CapabilityError,
    Hint,
    McpError,
    Option,
    ProtocolError,
    RequestTimeoutError,
    ServerError,
    in_python,
    printable,
)
from ..server import Request, RpcError, ToolFailure
from ..server.errors import invalid_params, method_not_found
from ..server.functions.results import for_version, wrapped_schema
from .token import OWNER

# With any of these, a caller would send its request again, or doubt its version or its login with the gateway.
_ABOUT_THE_HOP = {
    *(names.PARSE_ERROR, names.INVALID_REQUEST, names.HEADER_MISMATCH, names.UNSUPPORTED_VERSION),
    *(names.URL_ELICITATION_REQUIRED, names.UNAUTHORIZED, names.FORBIDDEN, names.SERVER_BUSY, names.UNAVAILABLE),
}
_META_OF_THE_HOP = {
    *(names.PROTOCOL_VERSION, names.CLIENT_INFO, names.CLIENT_CAPABILITIES, names.LOG_LEVEL),
    *(names.SERVER_INFO, names.RELATED_TASK, names.SUBSCRIPTION_ID, "progressToken"),
}
_CAUSES = {
    AuthError: "It wants credentials that the gateway does not have for you.",
    RequestTimeoutError: "It did not answer in time.",
    ProtocolError: "Its answer could not be used.",
}
_PARAMS_OF_THE_HOP = ("_meta", "inputResponses", "requestState", "task")
# The members that policy and middleware go by.
_DECISIVE = {name.casefold(): name for name in ("name", "arguments", "uri", "ref", *_PARAMS_OF_THE_HOP)}


def meta_to_pass(meta: Json) -> Json:
    return {name: value for name, value in meta.items() if name not in _META_OF_THE_HOP}


def params_to_pass(params: Json) -> Json:
    """Go's JSON decoder ignores case, so an upstream could take `Name` for the `name` that was checked here."""
    for name in params:
        if (meant := _DECISIVE.get(name.casefold(), name)) != name:
            raise invalid_params(f"{name} must be spelled {meant}")
    return {name: value for name, value in params.items() if name not in _PARAMS_OF_THE_HOP}


def without_own(wire: Json) -> Json:
    """Without what the hub, or the connection that it came on, has added."""
    passed = {name: value for name, value in wire.items() if not name.startswith("mcpdial/")}
    if passed.pop("_meta", None) and (meta := meta_to_pass(meta_of(wire))):
        passed["_meta"] = meta
    return passed


def _is_wrapped(tool: Json | None) -> bool:
    schema = tool and tool.get("outputSchema")
    return isinstance(schema, dict) and schema.get("type") != "object"


def legacy_tool(tool: Json) -> Json:
    if _is_wrapped(tool):
        tool = tool | {"outputSchema": wrapped_schema(tool["outputSchema"])}
    if isinstance(execution := tool.get("execution"), dict) and execution.get("taskSupport") == "required":
        tool = tool | {"execution": execution | {"taskSupport": "optional"}}  # the gateway can wait for the task
    return tool


def result_for(request: Request, result: Json, tool: Json | None) -> Json:
    result = without_own(result)
    result.pop("resultType", None)
    if request.method == methods.CALL_TOOL.name:
        result["content"] = result.get("content") or []
    if request.is_stateless:
        return result
    for name in ("ttlMs", "cacheScope") if methods.named(request.method).cacheable else ():
        result.pop(name, None)
    if request.method == methods.CALL_TOOL.name:
        result["content"] = [_block_for(request, each) for each in result["content"]]
        data = result.get("structuredContent")
        if "structuredContent" in result and (_is_wrapped(tool) or not isinstance(data, dict | None)):
            result["structuredContent"] = {"result": data}
    elif request.method == methods.GET_PROMPT.name:
        for message in objects_in(result.get("messages")):
            message["content"] = _block_for(request, message.get("content"))
    return result


def _block_for(request: Request, block: Any) -> Any:
    return for_version(block, request.protocol_version) if isinstance(block, dict) else block


def objects_in(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def error_for(request: Request, error: McpError, server: str) -> RpcError | ToolFailure:
    """For what has come of sending the request itself."""
    if isinstance(error, ServerError):
        code, data = error.code, error.data
        if code in _ABOUT_THE_HOP:
            code, data = names.INTERNAL_ERROR, {"code": code} | ({} if data is None else {"data": data})
        elif request.method == methods.READ_RESOURCE.name and _says_not_found(error):
            code = names.INVALID_PARAMS if request.is_stateless else names.LEGACY_RESOURCE_NOT_FOUND
        return RpcError(code, error.message, data)
    if isinstance(error, CapabilityError):
        return method_not_found(request.method)
    return unavailable(request, error, server, may_have_run=getattr(error, "may_have_run", True))


def unavailable(request: Request, error: McpError, server: str, *, may_have_run: bool = False) -> ToolFailure:
    """The cause may quote a command line or a server's stderr, which are for the owner alone."""
    logger.warning("%s", error)
    said = [f"The server {printable(server, 80)!r} is unavailable."]
    if request.method == methods.CALL_TOOL.name:
        said.append("The call may have run." if may_have_run else "Nothing was run.")
    if is_owner(request):
        said.append(error.describe(_unless_about_retry))
    else:
        said += [text for kind, text in _CAUSES.items() if isinstance(error, kind)]
    return ToolFailure(" ".join(said))


def _unless_about_retry(hint: Hint) -> str:
    """A caller cannot give that option, and a model would take it as advice to run the tool again."""
    return "" if Option("retry", True) in hint else in_python(hint)


def is_owner(request: Request) -> bool:
    return request.user is None or request.user is OWNER


def _says_not_found(error: ServerError) -> bool:
    names_uri = isinstance(error.data, dict) and "uri" in error.data
    return error.code == names.LEGACY_RESOURCE_NOT_FOUND or (error.code == names.INVALID_PARAMS and names_uri)
