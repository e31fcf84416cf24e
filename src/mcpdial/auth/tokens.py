"""The token and revocation endpoints: proving who the client is, and reading tokens or a refusal from the answer."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from aiohttp import encode_basic_auth
from msgspec.structs import replace
from yarl import URL

from ..errors import AuthError, Hint, Option
from ..transports.auth import AuthContext
from .context import HEADER_SAFE, auth_error
from .network import Answer, Network, shown
from .records import Login, ProviderMetadata, Registration
from .settings import GrantSettings, same_issuer
from .signing import DpopSigner, JwtSigner

# A token is renewed this long before it expires, or with a quarter of its life left if that is later.
RENEW_AHEAD = 60.0
_LONGEST_LIFE = 1e10
# The second is GitHub's word for the first.
WRONG_CLIENT = ("invalid_client", "incorrect_client_credentials")
_TRANSIENT_ERRORS = ("server_error", "temporarily_unavailable", "slow_down", "use_dpop_nonce")
_SECRET_METHODS = ("client_secret_basic", "client_secret_post", "none")
_SECRET_FIELDS = ("assertion", "client_assertion", "code", "code_verifier", "refresh_token", "subject_token")
AUDIENCE = Option("params", {"audience": "..."}, "params={'audience': ...}")


class Refusal(AuthError):
    """The provider's own no, as opposed to an outage. `code` is its OAuth error."""

    code = ""

    def inconclusive(self, *hint: str | Option) -> AuthError:
        """The same words in a plain error, which no caller takes for the provider's verdict on a login."""
        error = AuthError(self.args[0], status=self.status)
        error.hints = (*self.hints, hint)
        return error


def refusal(context: AuthContext, what: str, members: Mapping[str, Any], status: int | None = None) -> Refusal:
    code, description = str(members.get("error", "")), str(members.get("error_description", ""))
    said = context.secrets.quote(": ".join(filter(None, [code, description])), 500).rstrip(".") or f"HTTP {status}"
    error = Refusal(f"{auth_error(context, what)}: {said}.", status=status)
    error.code, error.hints = code, _hints(code, description.lower())
    return error


def _keyword(name: str) -> Option:
    return Option(name, in_python=f"{name}=")


def _hints(code: str, description: str) -> tuple[Hint, ...]:
    if code in WRONG_CLIENT and ("certificate" in description or "thumbprint" in description):
        return (("If the provider finds a key by its certificate, pass ", _keyword("key_certificate"), "."),)
    if code in (*WRONG_CLIENT, "unauthorized_client"):
        more = ("Some providers also need ", _keyword("auth_method"), " or ", _keyword("key_audience"), ".")
        return ("Check ", Option("client_id"), ", and its secret or key."), more
    if "audience" in description:
        return (("To name an audience, pass ", AUDIENCE, "."),)
    if code == "invalid_target" or ("resource" in description and code != "access_denied"):
        return (("If the provider does not take the resource parameter, pass ", Option("send_resource", False), "."),)
    if code == "invalid_scope" or "offline" in description:
        more_scopes = ("To leave out offline_access, pass ", Option("offline_access", False), ".")
        return ("To choose the scopes, pass ", _keyword("scopes"), "."), more_scopes
    return ()


def _secret_method(provider: ProviderMetadata) -> str:
    supported = (each for each in _SECRET_METHODS if each in provider.token_endpoint_auth_methods_supported)
    return next(supported, _SECRET_METHODS[0])


class TokenEndpoint:
    """Sends grants and revocations to a provider, with the credentials of the client."""

    def __init__(self, network: Network, settings: GrantSettings) -> None:
        self.network, self.context = network, network.context
        self._settings = settings
        self._nonces: dict[str, str] = {}

    async def redeem(self, login: Login, grant: Mapping[str, str]) -> Login:
        """The login with the tokens that the grant is good for."""
        settings, context = self._settings, self.context
        form = {**settings.params, **grant}
        if settings.send_resource:
            form["resource"] = login.resource
        asked_at = time.time()
        members = await self.post(login, form)
        is_bound = login.dpop_key is not None and str(members.get("token_type")).lower() == "dpop"
        if settings.dpop and not is_bound:
            text = f"{login.provider.issuer} gave a token that is not bound to a key."
            raise auth_error(context, text, Option("dpop", True), " requires one that is.")
        refresh_token, life = members.get("refresh_token"), _seconds(members.get("expires_in"))
        return replace(
            login,
            scopes=login.scopes or (granted.split() if isinstance(granted := members.get("scope"), str) else []),
            scheme="DPoP" if is_bound else "Bearer",
            access_token=members["access_token"],
            refresh_token=refresh_token if refresh_token and isinstance(refresh_token, str) else login.refresh_token,
            renew_at=life and asked_at + life - min(RENEW_AHEAD, life / 4),
            expires_at=life and asked_at + life,
        )

    async def revoke(self, login: Login, address: str, token: str, kind: str) -> None:
        """RFC 7009. `kind` is "refresh_token" or "access_token"."""
        network, provider = self.network, login.provider
        form = {"token": token, "token_type_hint": kind}
        for blank in ({}, {"client_secret": ""}):
            fields, headers = self._authenticate(login, address, form | blank)
            answer = await network.request("POST", address, URL(provider.issuer), headers, data=fields)
            # Version 1 of the official Python SDK wants that field even from a client that has no secret.
            if answer.status != 400 or "client_secret" not in str(answer.members.get("error_description")):
                break
        code = answer.members.get("error")
        # Some providers answer invalid_token for a token that is dead already.
        if code != "invalid_token" and (code or not 200 <= answer.status < 300):
            raise refusal(network.context, f"{shown(answer.url)} refused", answer.members, answer.status)

    def _credentials(self, login: Login) -> tuple[Registration | None, JwtSigner | None]:
        settings = self._settings
        if login.client is not None or not settings.client_id:
            return login.client, None
        # A logout also meets the stored logins of other issuers, which must not get the secret.
        if not same_issuer(settings.issuer or "", login.provider.issuer):
            return Registration(settings.client_id), None
        return Registration(settings.client_id, settings.client_secret, settings.auth_method), settings.signer()

    async def post(self, login: Login, form: Mapping[str, str]) -> dict[str, Any]:
        """Send a grant as the login's client, and return the members of an answer that has an access token."""
        network, address = self.network, login.provider.token_endpoint
        for _ in range(2):
            fields, headers = self._authenticate(login, address, dict(form))
            if key := login.dpop_key:
                headers["DPoP"] = DpopSigner(key).proof("POST", network.parse(address), self._nonces.get(address))
            answer = await network.request("POST", address, URL(login.provider.issuer), headers, data=fields)
            if "DPoP-Nonce" not in answer.headers:
                break
            self._nonces[address] = nonce_of(answer.headers)
            if answer.members.get("error") != "use_dpop_nonce":
                break
        return self._read(answer, form["grant_type"].rpartition(":")[2])

    def _authenticate(self, login: Login, address: str, form: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
        headers, secrets, provider = {}, self.context.secrets, login.provider
        client, signer = self._credentials(login)
        if client is not None:
            secret = client.client_secret or ""
            method = secret and (client.token_endpoint_auth_method or _secret_method(provider))
            if method == "client_secret_basic":
                headers["Authorization"] = encode_basic_auth(quote(client.client_id, safe=""), quote(secret, safe=""))
            else:
                form["client_id"] = client.client_id
            if method == "client_secret_post":
                form["client_secret"] = secret
            if signer is not None:
                form["client_assertion_type"] = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
                audience = self._settings.key_audience or provider.issuer
                if audience == provider.token_endpoint:  # Okta wants the endpoint that is being called
                    audience = address
                form["client_assertion"] = signer.assertion(client.client_id, audience)
            for each in (secret, quote(secret, safe=""), *headers.values()):
                secrets.add(each)
        for name in _SECRET_FIELDS:
            secrets.add(form.get(name, ""))
        return form, headers

    def _read(self, answer: Answer, grant_name: str) -> dict[str, Any]:
        context, members = self.context, answer.members
        token = members.get("access_token")
        if 200 <= answer.status < 300 and isinstance(token, str) and HEADER_SAFE.fullmatch(token):
            context.secrets.add(token)
            return members
        if answer.status < 300 and not members.get("error"):
            raise auth_error(context, f"the answer from {shown(answer.url)} has no usable access_token.")
        error = refusal(context, f"{shown(answer.url)} refused the {grant_name} grant", members, answer.status)
        if answer.is_transient or error.code in _TRANSIENT_ERRORS or not (error.code or answer.status in (400, 401)):
            raise error.inconclusive("Try again later.")
        raise error


def nonce_of(headers: Mapping[str, str]) -> str:
    nonce = headers["DPoP-Nonce"]
    return nonce if HEADER_SAFE.fullmatch(nonce) else ""


def _seconds(expires_in: Any) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        if 0 < (seconds := float(expires_in)) < _LONGEST_LIFE:
            return seconds
    return None
