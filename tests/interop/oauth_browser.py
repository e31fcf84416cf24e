"""Stands in for the user's browser and hands: opens a URL in headless Chromium, signs in and consents.

Arguments: a file to which it appends the text of the last page, and the URL.
"""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import aiohttp

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync", "--no-proxy-server"),
    *("--disable-background-networking", "--disable-component-update", "--remote-debugging-port=0"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",  # the provider's pages ask for outside fonts
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]
# Submits each form once. On a page without one, gives its text.
STEP = """(() => {
    if (document.readyState !== 'complete' || location.protocol !== 'http:' || window.isSubmitted) return '';
    const form = document.querySelector('form');
    if (!form) return document.body.innerText;
    if (form.login) [form.login.value, form.password.value] = ['ann', 'any password'];
    window.isSubmitted = true;
    form.querySelector('button').click();
    return '';
})()"""


async def sign_in(profile, url):
    async with asyncio.timeout(90), aiohttp.ClientSession() as session:
        port_file, pages = Path(profile, "DevToolsActivePort"), []
        while not pages:
            await asyncio.sleep(0.05)
            if port_file.exists() and "\n" in (text := port_file.read_text()):
                async with session.get(f"http://127.0.0.1:{text.split()[0]}/json") as listing:
                    pages = [each for each in await listing.json() if each["type"] == "page"]
        async with session.ws_connect(pages[0]["webSocketDebuggerUrl"]) as page:

            async def send(method, **params):
                await page.send_json({"id": 1, "method": method, "params": params})
                while "id" not in (answer := await page.receive_json()):
                    pass
                return answer.get("result", {}).get("result", {}).get("value")

            await send("Page.navigate", url=url)
            while not (text := await send("Runtime.evaluate", expression=STEP)):
                await asyncio.sleep(0.05)
            return text


def main(log, url):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [shutil.which("chromium"), *FLAGS, f"--user-data-dir={profile}", "about:blank"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as chromium:
            try:
                text = asyncio.run(sign_in(profile, url))
            finally:
                chromium.terminate()
    with open(log, "a") as file:
        print(*text.split(), file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])
