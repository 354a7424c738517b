// The entry page: ask for this address again with the key, and become the answer.
"use strict";

(() => {
  const { key } = document.currentScript.dataset; // only a sign-in link's answer has one
  if (key) localStorage.remitKey = key;
  if (location.pathname === "/" && /[?&](token|ticket)=/.test(location.search)) {
    history.replaceState(null, "", new URLSearchParams(location.search).has("settings") ? "/settings" : "/");
  }

  function showText(text) {
    document.write('<title>Remit</title><meta name="viewport" content="width=device-width"></head><body><p></p>');
    document.querySelector("p").textContent = text;
  }

  // It is synchronous, so that the browser reads the answer as this page's own text.
  // Anchors, the scroll position and Back then work as on any page.
  const request = new XMLHttpRequest();
  request.open("GET", location.href, false);
  for (const header of Object.entries({ ...keyHeader(), Accept: "text/html" })) request.setRequestHeader(...header);
  try {
    request.send();
  } catch {
    return showText("The service did not answer. Load this page again.");
  }
  if (request.getResponseHeader("Content-Disposition")) {
    showText("The file is being saved to your downloads.");
    addEventListener("load", () => saveFile(location.href));
  } else if (request.getResponseHeader("Content-Type")?.startsWith("text/html")) {
    document.write(request.responseText);
  } else {
    showText(request.responseText);
  }
})();
