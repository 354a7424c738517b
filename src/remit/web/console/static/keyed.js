// Requests with this browser's key. Unlike a cookie, the key goes to no other port.
"use strict";

function keyHeader() {
  return { "X-Remit-Key": localStorage.remitKey || "none" };
}

// Fetch a file and hand it to the browser to save. Returns its name, or throws the service's reason.
async function saveFile(address) {
  const response = await fetch(address, { headers: keyHeader() });
  if (!response.ok) throw new Error((await response.json()).error);
  const [, plain, encoded] = /filename(?:="(.+)"|\*=utf-8''(.+))/.exec(response.headers.get("Content-Disposition"));
  const name = plain ?? decodeURIComponent(encoded);
  const href = URL.createObjectURL(new Blob([await response.blob()], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  return name;
}
