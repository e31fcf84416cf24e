"""The auth/ scenarios. It uses the public API alone, and stands in for the person and for the administrator."""

import http.client
import json
from urllib.parse import urlsplit

from mcpdial import AuthError, Client, Http
from mcpdial.auth import ClientCredentials, EnterpriseManaged, MemoryStore, OAuth, WorkloadIdentity

# Where the client must give up, and what its error must say.
REFUSALS = {
    "auth/scope-retry-limit": "wants the scope",
    "auth/resource-mismatch": "another resource",
    "auth/iss-supported-missing": "lacks the iss parameter",
    "auth/iss-wrong-issuer": "came from the issuer",
    "auth/iss-unexpected": "came from the issuer",
    "auth/iss-normalized": "ignore_issuer_slash",
    "auth/metadata-issuer-mismatch": "says that it is",
}


def get(url):
    parts = urlsplit(url)
    assert parts.hostname in ("localhost", "127.0.0.1"), url
    connection = http.client.HTTPConnection(parts.netloc, timeout=10)
    connection.request("GET", f"{parts.path}?{parts.query}")
    return connection.getresponse()


def credentials(url, context):
    """Credentials come with the name of their issuer. The suite leaves it out, so it is looked up."""
    metadata = json.load(get(url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")))
    return {
        "issuer": metadata["authorization_servers"][0],
        "client_id": context["client_id"],
        "client_secret": context.get("client_secret"),
        "private_key": context.get("private_key_pem"),
        "algorithm": context.get("signing_algorithm"),
    }


def choose_auth(url, scenario, context):
    options = credentials(url, context) if "client_id" in context else {}
    if scenario.startswith("auth/client-credentials"):
        return ClientCredentials(**options)
    if scenario == "auth/wif-jwt-bearer":
        return WorkloadIdentity(assertion=context["valid_jwt"], **options)
    if scenario == "auth/enterprise-managed-authorization":
        idp = {name: context[name] for name in ("idp_issuer", "idp_client_id")}
        return EnterpriseManaged(subject_token=context["idp_id_token"], **idp, **options)
    # Only here, where it is a value to compare: another scenario would try to fetch it.
    if scenario == "auth/basic-cimd":
        options["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"
    return OAuth(
        redirect=lambda page: get(page).headers["Location"],
        redirect_uri="http://localhost:3000/callback",
        store=MemoryStore(),
        **options,
    )


def run(url, scenario, context):
    try:
        with Client(Http(url, auth=choose_auth(url, scenario, context))) as client:
            for tool in client.list_tools():
                client.call_tool(tool.name).raise_for_error()
    except AuthError as error:
        if scenario not in REFUSALS or REFUSALS[scenario] not in str(error):
            raise
    else:
        assert scenario not in REFUSALS, "the client should have refused"
