"""`fetch`: a web page or PDF, as Markdown."""

import asyncio
from importlib.metadata import version
from typing import TYPE_CHECKING, Protocol
from urllib.parse import urljoin

from remit.core.errors import RemitError, ToolError
from remit.core.limits import FETCH_BYTES, FETCH_REDIRECTS, FETCH_SECONDS
from remit.core.threads import in_thread
from remit.core.tool import Effect, Output, Tool, parameters
from remit.core.trust import Trust
from remit.guard import addresses
from remit.store.formats import documents, html_text
from remit.store.fs.files import size_text

if TYPE_CHECKING:
    import httpx2


async def body_of(response: "httpx2.Response") -> bytes:
    """The limit counts after decompression."""
    data = bytearray()
    async for chunk in response.aiter_bytes():
        data += chunk
        if len(data) > FETCH_BYTES:
            raise ToolError(f"It is larger than {size_text(FETCH_BYTES)}.")
    return bytes(data)


class Check(Protocol):
    def __call__(self, url: str, /, *, private: bool) -> None:
        """Raise ToolError unless the fetch may go on to this URL."""


async def _get(url: str, check: Check) -> tuple[str, "httpx2.Response", bytes]:
    import httpx2

    headers = {"User-Agent": f"Remit/{version('remit')}", "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8"}
    for _ in range(FETCH_REDIRECTS + 1):
        try:
            host, target = addresses.host_of(url), httpx2.URL(url)
            check(url, private=False)  # before the name is so much as looked up
            found = await addresses.resolve(host)
            check(url, private=(private := any(map(addresses.is_private, found))))
            # The address that was checked is the one that is used, whatever the name resolves to next.
            pinned = target.copy_with(host=min(found, key=lambda address: ":" in address))
            named = {"headers": {"Host": target.netloc.decode()}, "extensions": {"sni_hostname": host}}
            async with (
                httpx2.AsyncClient(headers=headers, timeout=FETCH_SECONDS, trust_env=not private) as client,
                client.stream("GET", pinned, **named) as response,  # type: ignore[arg-type, unused-ignore]
            ):
                if not (response.is_redirect and "location" in response.headers):
                    return url, response, await body_of(response)
                url = urljoin(url, response.headers["location"])
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
            raise ToolError(f"Cannot fetch {url[:200]}: {error or type(error).__name__}.") from error
    raise ToolError(f"It redirects more than {FETCH_REDIRECTS} times.")


def _read(url: str, response: "httpx2.Response", data: bytes) -> Output:
    kind, images = response.headers.get("content-type", "").partition(";")[0].strip().lower(), []
    if data.startswith(b"%PDF"):
        text = documents.convert(data, ".pdf", url)
    elif kind.startswith("image/") and "svg" not in kind:
        text, images = "[a picture]", [documents.picture(data, url)]
    else:
        text = html_text.decode_html(data, response.charset_encoding)
        if "html" in kind or (not kind and "<html" in text[:1000].lower()):
            text = html_text.html_to_markdown(text, base=url)
    if response.is_error:
        return Output(f"{url} answered {response.status_code}. {text[:300]}", ok=False, trust=Trust.UNTRUSTED)
    return Output(text or "[an empty page]", trust=Trust.UNTRUSTED, sources=(url,), images=tuple(images), outside=True)


async def fetch(url: str, check: Check) -> Output:
    try:
        async with asyncio.timeout(FETCH_SECONDS):
            got = await _get(addresses.complete(url), check)
            return await in_thread(lambda: _read(*got))
    except TimeoutError:
        return Output(f"It took longer than {FETCH_SECONDS:g} seconds.", ok=False)
    except RemitError as error:  # it may quote a redirect
        return Output(str(error), ok=False, trust=Trust.UNTRUSTED)


FETCH = Tool(
    "fetch",
    "Fetch a web page or PDF from its URL, as Markdown.\n\nOpen, download or read a link, site or article online.",
    parameters({"url": "string"}),
    Effect.FETCH,
    lambda arguments, scope: fetch(arguments["url"], scope.check_address),
    item=("tool", "fetch"),
)
