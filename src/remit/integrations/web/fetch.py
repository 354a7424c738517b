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
from remit.store.fs.files import format_size

if TYPE_CHECKING:
    import httpx2


async def read_limited_body(response: "httpx2.Response") -> bytes:
    """Read the whole body. Raises ToolError if it is too large once decompressed."""
    data = bytearray()
    async for chunk in response.aiter_bytes():
        data += chunk
        if len(data) > FETCH_BYTES:
            raise ToolError(f"It is larger than {format_size(FETCH_BYTES)}.")
    return bytes(data)


class AddressCheck(Protocol):
    def __call__(self, url: str, /, *, private: bool) -> None:
        """Raise ToolError unless the fetch may continue to this URL."""


async def _download(url: str, check: AddressCheck) -> tuple[str, "httpx2.Response", bytes]:
    """Follow redirects, checking each address. Return the last URL, its response and its body."""
    import httpx2

    headers = {"User-Agent": f"Remit/{version('remit')}", "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8"}
    for _ in range(FETCH_REDIRECTS + 1):
        try:
            host = addresses.host_of(url)
            target = httpx2.URL(url)
            check(url, private=False)  # before the name is even looked up
            resolved = await addresses.resolve(host)
            private = any(map(addresses.is_private, resolved))
            check(url, private=private)
            # Connect to the address that was checked, whatever the name resolves to next. Prefer IPv4.
            pinned = target.copy_with(host=min(resolved, key=lambda address: ":" in address))
            real_host = {"headers": {"Host": target.netloc.decode()}, "extensions": {"sni_hostname": host}}
            async with (
                httpx2.AsyncClient(headers=headers, timeout=FETCH_SECONDS, trust_env=not private) as client,
                client.stream("GET", pinned, **real_host) as response,  # type: ignore[arg-type, unused-ignore]
            ):
                if not (response.is_redirect and "location" in response.headers):
                    return url, response, await read_limited_body(response)
                url = urljoin(url, response.headers["location"])
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
            raise ToolError(f"Cannot fetch {url[:200]}: {error or type(error).__name__}.") from error
    raise ToolError(f"It redirects more than {FETCH_REDIRECTS} times.")


def _to_output(url: str, response: "httpx2.Response", data: bytes) -> Output:
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    images = []
    if data.startswith(b"%PDF"):
        text = documents.convert(data, ".pdf", url)
    elif media_type.startswith("image/") and "svg" not in media_type:
        text = "[a picture]"
        images.append(documents.load_picture(data, url))
    else:
        text = html_text.decode_html(data, response.charset_encoding)
        if "html" in media_type or (not media_type and "<html" in text[:1000].lower()):
            text = html_text.html_to_markdown(text, base=url)
    if response.is_error:
        return Output(f"{url} answered {response.status_code}. {text[:300]}", ok=False, trust=Trust.UNTRUSTED)
    return Output(text or "[an empty page]", trust=Trust.UNTRUSTED, sources=(url,), images=tuple(images), outside=True)


async def fetch(url: str, check: AddressCheck) -> Output:
    """Fetch a page as Markdown. A failure is returned as an output, not raised."""
    try:
        async with asyncio.timeout(FETCH_SECONDS):
            final_url, response, body = await _download(addresses.with_scheme(url), check)
            return await in_thread(lambda: _to_output(final_url, response, body))
    except TimeoutError:
        return Output(f"It took longer than {FETCH_SECONDS:g} seconds.", ok=False)
    except RemitError as error:  # it may quote a redirect
        return Output(str(error), ok=False, trust=Trust.UNTRUSTED)


FETCH = Tool(
    "fetch",
    "Fetch a web page or PDF from its URL, as Markdown.\n\nOpen, download or read a link, site or article online.",
    parameters({"url": "string"}),
    Effect.FETCH,
    lambda arguments, context: fetch(arguments["url"], context.check_address),
    item=("tool", "fetch"),
)
