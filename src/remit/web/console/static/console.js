// The server draws every page. This only asks it to draw again, and says what came of a click.
"use strict";

const byId = (id) => document.getElementById(id);
const nonce = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

// --- Saying things

const UNANSWERED = "The service did not answer. What you typed is kept.";

function say(text, where = "said") {
  byId("said").replaceChildren();
  byId("failed").replaceChildren();
  if (!text) return;
  const toast = Object.assign(document.createElement("p"), { className: "toast", textContent: text });
  toast.addEventListener("click", () => toast.remove());
  byId(where).append(toast);
  if (where === "said") setTimeout(() => toast.remove(), 3000 + 60 * text.length);
}

say(sessionStorage.said);
sessionStorage.removeItem("said");

// --- Drawing again: one request at a time, so that an older drawing never follows a newer one

const PAGE = "";
const stale = new Set(); // the page, or the runs whose text is streaming
let drawing = false;

async function redraw(what = PAGE) {
  stale.add(what);
  if (drawing) return;
  drawing = true;
  try {
    for (const each of stale) {
      stale.delete(each);
      const began = performance.now();
      await keepingTheEndInSight(() => (each === PAGE ? drawPage() : drawDraft(each)));
      await new Promise((resume) => setTimeout(resume, performance.now() - began)); // leaves the service half its time
    }
  } finally {
    drawing = false;
  }
}

async function drawPage() {
  const focused = document.activeElement;
  await htmx.ajax("GET", location.pathname + location.search, { target: "#page", select: "#page", swap: "outerMorph" });
  for (const box of document.querySelectorAll("[data-mirror]")) box.checked = box.defaultChecked;
  if (!focused.isConnected && document.activeElement === document.body) refocus();
}

// What had the focus is gone, as a button is once it has been answered. A phone's keyboard is not brought up for that.
function refocus() {
  const typing = !matchMedia("(pointer: coarse)").matches && byId("message");
  (typing || byId("turns") || byId("page")).focus({ preventScroll: true });
}

async function drawDraft(run) {
  const target = byId(`draft-${run}`);
  if (target) await htmx.ajax("GET", `/runs/${run}/draft`, { target, swap: "innerMorph" });
}

async function keepingTheEndInSight(draw) {
  const turns = byId("turns");
  const atEnd = turns && turns.scrollHeight - turns.scrollTop - turns.clientHeight < 80;
  await draw();
  if (atEnd) toTheEnd();
}

function toTheEnd() {
  byId("turns")?.scrollTo(0, byId("turns").scrollHeight);
}

if (!new URLSearchParams(location.search).has("turns")) toTheEnd();

// Not `autofocus`, which would take the focus again at every drawing.
const unsent = byId("message") && `unsent ${byId("message").dataset.thread}`;
if (unsent) {
  byId("message").value ||= sessionStorage.getItem(unsent) ?? "";
  byId("message").focus();
}

// --- News from the service. A browser allows a host few connections, so a hidden tab holds none.

let news;
let stamp = document.body.dataset.at;

function listen() {
  news?.close();
  if (document.hidden) return;
  const source = (news = new EventSource(`/news?at=${stamp}`));
  source.addEventListener("open", () => {
    byId("offline").hidden = true;
    if (byId("failed").textContent === UNANSWERED) say();
  });
  source.addEventListener("error", () => {
    setTimeout(() => (byId("offline").hidden = news.readyState === EventSource.OPEN), 500);
    if (source.readyState === EventSource.CLOSED) setTimeout(() => news === source && listen(), 3000);
  });
  source.addEventListener("draft", (event) => redraw(event.data));
  source.addEventListener("changed", (event) => {
    const { waiting } = JSON.parse(event.data);
    stamp = event.lastEventId;
    Object.assign(byId("waiting"), { textContent: waiting, hidden: !waiting });
    document.title = document.title.replace(/^(\(\d+\) )?/, waiting ? `(${waiting}) ` : "");
    if ("live" in byId("page").dataset) redraw();
  });
}

document.addEventListener("visibilitychange", listen);
window.addEventListener("pagehide", () => news?.close());
window.addEventListener("pageshow", listen);

// --- Posts, and their answers

// The second half of a double click may land on whatever has moved into the place of the first.
document.addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("main button")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  true,
);

let once = nonce(); // a message that is sent twice is one run

const underWay = new WeakSet(); // pressing one of these again does nothing
let leaving = false;

document.addEventListener("htmx:finally:request", ({ detail: { ctx } }) => underWay.delete(ctx.sourceElement));
window.addEventListener("pageshow", () => (leaving = false));

document.addEventListener("htmx:config:request", (event) => {
  const { ctx } = event.detail;
  if (ctx.request.method !== "POST") return;
  if (leaving || underWay.has(ctx.sourceElement)) return event.preventDefault();
  if (ctx.sourceElement.type !== "checkbox") underWay.add(ctx.sourceElement);
  ctx.request.headers["X-Remit-Key"] = localStorage.remitKey ?? "";
  if (ctx.sourceElement.id === "composer") ctx.request.body.set("once", once);
});

document.addEventListener("htmx:after:request", (event) => {
  const { ctx } = event.detail;
  const source = ctx.sourceElement;
  const { status, headers } = ctx.response;
  if (status === 409 && !headers.get("content-type").includes("json")) {
    say();
    return void Object.assign(ctx, { target: byId("page"), select: "#page", swap: "outerHTML" });
  }
  if (!headers.get("content-type")?.includes("json")) {
    if (status < 400 || ctx.select) return;
    event.preventDefault();
    return say(`That did not work (${status}). The service's log says why.`, "failed");
  }
  event.preventDefault();
  const { said, to, error } = JSON.parse(ctx.text);
  if (error) {
    if ("mirror" in source.dataset) redraw();
    return say(error, "failed");
  }
  source.removeAttribute("data-unsaved");
  if (source.id === "composer") sessionStorage.removeItem(unsent);
  if (to) {
    sessionStorage.said = said;
    leaving = !document.querySelector("[data-unsaved]"); // else the browser asks, and they may stay
    return location.assign(to);
  }
  if (source.matches("form")) {
    source.reset();
    source.closest("details.menu")?.removeAttribute("open");
  }
  if (source.id === "composer") {
    once = nonce();
    attach([]);
    toTheEnd();
  }
  say(said);
  redraw();
});

document.addEventListener("htmx:error", ({ detail: { ctx } }) => {
  if (ctx?.request.method === "POST") return say(UNANSWERED, "failed");
  stamp = ""; // a drawing was lost, so whatever the service has next is news
  setTimeout(listen, 1000);
});

// --- Typing

let pause;

function search(form) {
  const query = new URLSearchParams([...new FormData(form)].filter(([name, value]) => value || name === "q"));
  history.replaceState(null, "", `?${query}`);
  redraw();
}

let attached = [];

function attach(files) {
  const all = new DataTransfer();
  for (const file of (attached = files)) all.items.add(file);
  byId("files").files = all.files;
  byId("attached").textContent = files.map((file) => file.name).join(", ") || "Attach";
  byId("detach").hidden = !files.length;
}

byId("detach")?.addEventListener("click", () => attach([]));

document.addEventListener("input", ({ target }) => {
  if (target.id === "files") attach([...attached.filter((old) => ![...target.files].some((it) => it.name === old.name)), ...target.files]);
  if (target.id === "message") sessionStorage.setItem(unsent, target.value);
  if (target.form?.matches("[data-guard]")) target.form.setAttribute("data-unsaved", "");
  if (target.form?.matches("[data-search]")) {
    clearTimeout(pause);
    pause = setTimeout(search, 200, target.form);
  }
});

document.addEventListener("submit", (event) => {
  if (!event.target.matches("[data-search]")) return;
  event.preventDefault();
  search(event.target);
});

for (const [name, carrier] of [["paste", "clipboardData"], ["drop", "dataTransfer"]]) {
  byId("talk")?.addEventListener(name, (event) => {
    if (!event[carrier].files.length) return;
    event.preventDefault();
    attach([...attached, ...event[carrier].files]);
  });
}
byId("talk")?.addEventListener("dragover", (event) => event.preventDefault());

window.addEventListener("beforeunload", (event) => document.querySelector("[data-unsaved]") && event.preventDefault());

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  const menu = target.closest("details.menu[open]");
  if (event.isComposing) return;
  if (key === "Escape" && menu) {
    menu.open = false;
    menu.firstElementChild.focus();
  } else if (key === "Escape") {
    byId("failed").firstChild ? say() : target.id === "message" && byId("stop")?.click();
  } else if (key === "Enter" && target.matches("textarea")) {
    const sends = target.id === "message" && !event.shiftKey && !matchMedia("(pointer: coarse)").matches;
    if (!(sends || event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    target.form.requestSubmit();
  } else if (key === "/" && !target.matches("input, textarea, select")) {
    event.preventDefault();
    document.querySelector("input[type=search]")?.focus();
  }
});

// A menu that opens closes the others, and is ready for typing.
document.addEventListener(
  "toggle",
  ({ target }) => {
    if (!target.matches(".menu[open]")) return;
    for (const other of document.querySelectorAll(".menu[open]")) other.open = other === target;
    target.querySelector("input:not([type=hidden]), textarea:not([hidden])")?.focus();
    target.querySelector("form > button:last-child")?.scrollIntoView({ block: "nearest" });
  },
  true,
);

document.addEventListener("click", ({ target }) => {
  const menu = document.querySelector(".menu[open]");
  if (menu && !target.closest(".menu, .toast") && !menu.querySelector("[data-unsaved]")) menu.open = false;
});

document.addEventListener("click", async ({ target }) => {
  if (!target.matches("[data-copy]")) return;
  try {
    await navigator.clipboard.writeText(target.dataset.copy);
    say("Copied.");
  } catch {
    say("The browser did not allow copying. Select the text instead.", "failed");
  }
});

byId("theme").addEventListener("click", () => {
  const root = document.documentElement;
  const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme || usual) === "dark" ? "light" : "dark";
  root.dataset.theme = localStorage.theme = next === usual ? "" : next;
});
