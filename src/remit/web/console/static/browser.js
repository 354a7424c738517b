// What this browser keeps. It runs before the page is drawn, so that the theme does not flash.
"use strict";

// Signing in hands over the key that every post needs. Unlike a cookie, no other port can see it here.
// A link can put anything after the #, so the key is tried before it replaces one that works.
(async () => {
  const key = /^#key=(\w+)$/.exec(location.hash)?.[1];
  if (!key) return;
  history.replaceState(null, "", location.pathname);
  if (!localStorage.remitKey) localStorage.remitKey = key;
  else if (key !== localStorage.remitKey && (await fetch("/key", { method: "POST", headers: { "X-Remit-Key": key } })).ok) {
    localStorage.remitKey = key;
  }
})();

if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
