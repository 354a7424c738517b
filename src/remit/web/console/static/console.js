// The server draws every page. This only asks it to draw again, and says what came of a click.
"use strict";

const byId = (id) => document.getElementById(id);
const nonce = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

// --- Saying things

const UNANSWERED = "The service did not answer. What you typed is kept.";
const TICK_LOST = "The service did not answer, so the tick is not saved.";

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
  for (const box of document.querySelectorAll("[data-mirror]")) if (!box.indeterminate) box.checked = box.defaultChecked;
  if (byId("message")) keepUnsent();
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

// An unsent message is kept for its conversation. A new conversation gets its name with its first message.
const unsentName = () => `unsent ${byId("message").dataset.thread}`;
let unsent = byId("message") && unsentName();

function keepUnsent() {
  sessionStorage.removeItem(unsent);
  unsent = unsentName();
  if (byId("message").value) sessionStorage.setItem(unsent, byId("message").value);
}

if (unsent) {
  byId("message").value ||= sessionStorage.getItem(unsent) ?? "";
  byId("message").focus(); // not `autofocus`, which would take the focus again at every drawing
}

// --- News from the service. A browser allows a host few connections, so a hidden tab holds none.

let news;
let stamp = document.body.dataset.at;

async function listen() {
  news?.abort();
  if (document.hidden) return;
  const { signal } = (news = new AbortController());
  await readNews(signal).catch(() => {}); // however it ends, the service is out of reach
  if (signal.aborted) return;
  setTimeout(() => (byId("offline").hidden = signal.aborted), 500);
  setTimeout(() => signal.aborted || listen(), 1000);
}

async function readNews(signal) {
  const response = await fetch(`/news?at=${stamp}`, { headers: keyHeader(), signal });
  if (!response.ok) return;
  byId("offline").hidden = true;
  if (byId("failed").textContent === UNANSWERED) say();
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line) takeNews(JSON.parse(line));
  }
}

function takeNews({ draft, at, waiting }) {
  if (draft) return redraw(draft);
  stamp = at;
  Object.assign(byId("waiting"), { textContent: waiting, hidden: !waiting });
  document.title = document.title.replace(/^(\(\d+\) )?/, waiting ? `(${waiting}) ` : "");
  if ("live" in byId("page").dataset) redraw();
}

document.addEventListener("visibilitychange", listen);
window.addEventListener("pagehide", () => news?.abort());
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

const fieldsOf = (form) => [...(form?.querySelectorAll("textarea, input:not([type=hidden], [type=checkbox], [type=file])") ?? [])];

document.addEventListener("htmx:config:request", (event) => {
  const { ctx } = event.detail;
  const source = ctx.sourceElement;
  Object.assign(ctx.request.headers, keyHeader());
  if (ctx.request.method !== "POST") return;
  if (leaving || underWay.has(source)) return event.preventDefault();
  if (source.type === "checkbox") source.indeterminate = true; // until the service has answered
  else underWay.add(source);
  if (source.id === "composer") ctx.request.body.set("once", once);
  // "Always" is a yes to the call as the owner has edited it.
  const edits = byId(source.dataset.edits)?.querySelector("form[data-unsaved]");
  for (const field of fieldsOf(edits)) ctx.request.body.set(field.name, field.value);
  const form = edits ?? (source.matches("form") ? source : null);
  ctx.sent = { form, values: new Map(fieldsOf(form).map((field) => [field, field.value])), files: attached };
});

document.addEventListener("htmx:after:request", (event) => {
  const { ctx } = event.detail;
  const source = ctx.sourceElement;
  const { status, headers } = ctx.response;
  const isJson = headers.get("content-type")?.includes("json");
  if (status === 409 && !isJson) {
    say();
    return void Object.assign(ctx, { target: byId("page"), select: "#page", swap: "outerHTML" });
  }
  if (!isJson && (status < 400 || (ctx.select && status < 500))) return;
  event.preventDefault();
  const answer = isJson ? JSON.parse(ctx.text) : { error: `That did not work (${status}). The service's log says why.` };
  if (source.type === "checkbox") settleTick(source, !answer.error);
  if (answer.error) {
    if (source.type === "checkbox") redraw();
    return say(answer.error, "failed");
  }
  if (source.id === "composer") afterSending(ctx.sent, answer);
  else afterPosting(ctx.sent, answer);
});

function settleTick(box, isSaved) {
  box.indeterminate = false;
  if (isSaved) box.defaultChecked = box.checked;
  else box.checked = box.defaultChecked;
}

// Take out of the message box only what was sent. The page stays, so that typing can go on.
function afterSending({ values, files }, { said, to }) {
  const box = byId("message");
  const sent = values.get(box);
  if (box.value.startsWith(sent)) box.setRangeText("", 0, sent.length, "preserve");
  attach(attached.filter((file) => !files.includes(file)));
  keepUnsent();
  once = nonce();
  if (to) {
    history.replaceState(null, "", to);
    byId("after").value = to.split("/").pop();
  }
  toTheEnd();
  say(said);
  redraw();
}

function afterPosting({ form, values }, { said, to, ok }) {
  const isTypedOn = form?.isConnected && [...values].some(([field, value]) => field.value !== value);
  if (isTypedOn && form.elements.base) {
    const { base, head, text } = form.elements;
    const saved = (head?.value ?? "") + values.get(text);
    base.value = saved && !saved.endsWith("\n") ? `${saved}\n` : saved;
    return say(`${said} What you have typed since is not saved yet.`);
  }
  if (!isTypedOn) form?.removeAttribute("data-unsaved");
  if (to) {
    sessionStorage.said = said;
    leaving = !document.querySelector("[data-unsaved]"); // else the browser asks, and they may stay
    return location.assign(to);
  }
  if (form && !isTypedOn) {
    form.reset();
    form.closest("details.menu")?.removeAttribute("open");
  }
  say(said, ok ? "said" : "failed");
  redraw();
}

document.addEventListener("htmx:error", ({ detail: { ctx } }) => {
  const isPost = ctx?.request.method === "POST";
  const isTick = isPost && ctx.sourceElement.type === "checkbox";
  if (isTick) settleTick(ctx.sourceElement, false);
  if (isPost) return say(isTick ? TICK_LOST : UNANSWERED, "failed");
  stamp = ""; // a drawing was lost, so whatever the service has next is news
  setTimeout(listen, 1000);
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[download]");
  if (!link) return;
  event.preventDefault();
  saveFile(link.href).catch((error) => say(`It was not saved. ${error.message}`, "failed"));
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
  if (target.id === "message") keepUnsent();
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
