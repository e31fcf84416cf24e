"""The rules, in the order that they run. docs/check.md has a row for each."""

from . import capabilities, http, lists, messages, models, providers, requests, results, tools, versions
from .versions import LEGACY_UNKNOWN

__all__ = ["ADVICE", "AFTER_CLOSING", "LEGACY_UNKNOWN", "NAMES", "ON_THE_WIRE", "PROBING", "RULES"]

# These are about models and hosts, so the version makes no difference to what they find.
ADVICE = (
    models.required_property,
    models.enum_type,
    models.default_value,
    models.array_items,
    models.boolean_schema,
    providers.provider_name,
    providers.provider_schema,
    providers.provider_openai,
    providers.provider_anthropic,
    providers.provider_gemini,
    models.tool_description,
)

# These send requests. Those that a server may not survive come last.
PROBING = (
    requests.ping,
    capabilities.declared_capability,
    capabilities.undeclared_capability,
    capabilities.subscription,
    lists.pagination,
    tools.tool_name,
    tools.tool_schema,
    tools.schema_dialect,
    tools.remote_ref,
    tools.x_mcp_header,
    *ADVICE,
    lists.tool_order,
    lists.invalid_cursor,
    requests.unknown_resource,
    requests.unknown_prompt,
    http.header_validation,
    http.version_header,
    http.origin,
    versions.unknown_version,
    requests.required_meta,
    requests.unknown_method,
    requests.invalid_request,
    http.session,
    http.get_endpoint,
)

# These need no version to work.
ON_THE_WIRE = (messages.json_rpc, messages.stdout_noise, messages.response_id)

# These read the transcript, once it is complete.
AFTER_CLOSING = (
    *ON_THE_WIRE,
    messages.server_request,
    messages.log_message,
    messages.error_code,
    results.result_shape,
    results.result_type,
    results.cache_hints,
    results.server_info,
    http.http_response,
    versions.version_negotiation,
    versions.supported_versions,
    versions.initialize_refusal,
    messages.stdin_close,
)

RULES = PROBING + AFTER_CLOSING
NAMES = tuple(rule.name for rule in RULES)
