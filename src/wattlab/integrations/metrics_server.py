"""A server of metrics, reached by a URL whose secrets are never shown."""

import base64
from collections.abc import Mapping
from urllib.parse import unquote

import httpx

from wattlab.errors import WattlabError

MAX_REPLY_BYTES = 2**29
_SHORTEST_SECRET = 4  # hiding a shorter one, such as the 1 of `?v=1`, would garble messages


class Server:
    def __init__(self, url: str) -> None:
        given = _parse(url)
        self._url = given.copy_with(userinfo=b"", fragment=None)
        self.shown = str(self._url.copy_with(query=None))
        self.host, self.path = given.host, given.path.rstrip("/")
        basic = base64.b64encode(f"{given.username}:{given.password}".encode()).decode()
        headers = {"Accept": "text/plain, application/json"}
        if given.userinfo:
            headers["Authorization"] = f"Basic {basic}"
        nearby = given.host in ("localhost", "127.0.0.1", "::1")
        if nearby:
            headers["Accept-Encoding"] = "identity"
        written = [*given.userinfo.decode().split(":"), basic if given.userinfo else ""]
        written += [pair.split("=", 1)[-1] for pair in given.query.decode().split("&")]
        secrets = {s for s in (*written, *map(unquote, written)) if len(s) >= _SHORTEST_SECRET}
        self._secrets = sorted(secrets, key=len, reverse=True)
        timeout = httpx.Timeout(150, connect=10)  # Prometheus gives up on a query after 120 s
        self._client = httpx.Client(headers=headers, timeout=timeout, trust_env=not nearby)

    def close(self) -> None:
        self._client.close()

    def error(self, problem: str, quoted: object = "") -> WattlabError:
        """`problem` has `{}` for what is `quoted`: servers repeat the request in their errors."""
        text = str(quoted)
        for secret in self._secrets:
            text = text.replace(secret, "[hidden]")
        return WattlabError(f"{self.shown} {problem.format(text[:300].strip())}")

    def get(self, route: str = "", params: Mapping[str, str] | None = None) -> tuple[int, bytes]:
        """Redirects are not followed, since they could lead the credentials elsewhere."""
        url = self._url.copy_with(path=self.path + route) if route else self._url
        try:
            with self._client.stream(
                "GET", url.copy_merge_params(params) if params else url
            ) as reply:
                parts, size = [], 0
                for part in reply.iter_bytes():
                    parts.append(part)
                    if (size := size + len(part)) > MAX_REPLY_BYTES:
                        raise self.error("sent over 512 MiB in one reply. Narrow it with --select.")
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            raise self.error(
                "cannot be read ({}). Check the address and the server.", error
            ) from None
        if reply.status_code in (401, 403):
            raise self.error("refused access. Give credentials as http://USER:PASSWORD@HOST.")
        if reply.is_redirect:
            raise self.error("redirects elsewhere. Give the final URL.")
        return reply.status_code, b"".join(parts)


def _parse(url: str) -> httpx.URL:
    try:
        given = httpx.URL(url.strip())
        # An unescaped `/`, `?` or `#` in a password moves the rest of it out of its place.
        astray = "@" in given.fragment or b"@" in given.raw_path
        sound = given.host and 0 < (given.port or 80) < 2**16 and not astray
        if sound and given.scheme in ("http", "https"):
            return given
    except (httpx.InvalidURL, ValueError):
        pass
    raise WattlabError(  # without the URL, in which a password cannot be told from the rest
        "A URL is not valid. Give one such as http://HOST:9090, with any /, ?, # or @ "
        "in its password percent-encoded."
    )
