// The service renders every page. This script posts what is clicked, shows the result, and fetches the page again.
//
// Templates ask for this with attributes:
//   data-post="URL"      on a form, button or checkbox: post to the URL when it is submitted, clicked or ticked
//   data-confirm="TEXT"  with data-post: ask first
//   data-into="ID"       with data-post: put the HTML that comes back into that element
//   data-edits="ID"      with data-post: also send the unsaved fields of the form in that element
//   data-load="URL"      fill this element from the URL once the page is shown
//   data-keep            leave this element alone when the page is redrawn
//   data-guard           on a form: warn before leaving the page with unsaved text
//   data-search          on a form: redraw the page with its fields as the query, while the owner types
//   data-copy="TEXT"     on a button: copy the text
//   data-focus           move the focus into this element when it first appears
//   data-narrows="ID"    on a search box: show only the matching options of that list
"use strict";

const byId = (id) => document.getElementById(id);
const nonce = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

// --- Messages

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

// --- Requests

// Return the status with either `json` or a parsed `html` document. Throws if the service does not answer.
async function request(address, options = {}) {
  const headers = { ...keyHeader(), Accept: "text/html", "X-Remit-Script": "true" };
  const response = await fetch(address, { ...options, headers });
  const { status } = response;
  if (response.headers.get("content-type")?.includes("json")) return { status, json: await response.json() };
  return { status, html: new DOMParser().parseFromString(await response.text(), "text/html") };
}

const unexplained = (status) => `The request failed with status ${status}. The service's log says why.`;

// Return the HTML at an address, or nothing if there is none to show. A whole page may be an error page.
async function fetchHtml(address) {
  let reply;
  try {
    reply = await request(address);
  } catch {
    stamp = ""; // an update was lost, so the next stamp must count as news
    setTimeout(listen, 1000);
    return null;
  }
  const { status, json, html } = reply;
  if (status === 204) return null;
  if (html && (status < 400 || (status < 500 && html.getElementById("page")))) return html;
  say(json?.error ?? unexplained(status), "failed");
  return null;
}

const loadedParts = new WeakSet();

async function loadParts() {
  for (const part of document.querySelectorAll("[data-load]")) {
    if (loadedParts.has(part)) continue;
    loadedParts.add(part);
    const html = await fetchHtml(part.dataset.load);
    if (html) part.replaceChildren(...html.body.childNodes);
  }
}

loadParts();

// --- Redrawing: one request at a time, so that an older page never replaces a newer one

const PAGE = "";
const stale = new Set(); // the page, or the runs whose text is streaming
let drawing = false;

async function redraw(what = PAGE) {
  stale.add(what);
  if (drawing) return;
  drawing = true;
  try {
    for (const part of stale) {
      stale.delete(part);
      const began = performance.now();
      await drawAndFollowEnd(() => (part === PAGE ? drawPage() : drawDraft(part)));
      await new Promise((resume) => setTimeout(resume, performance.now() - began)); // leaves the service half its time
    }
  } finally {
    drawing = false;
  }
}

async function drawPage() {
  const html = await fetchHtml(location.pathname + location.search);
  if (!html?.getElementById("page")) return;
  const focused = document.activeElement;
  document.title = html.title;
  morph(byId("page"), html.getElementById("page"));
  for (const box of document.querySelectorAll("[data-mirror]")) if (!box.indeterminate) box.checked = box.defaultChecked;
  if (byId("message")) keepUnsent();
  if (focused !== document.activeElement) restoreFocus(focused);
  focusNewPart();
  loadParts();
}

const focusedParts = new WeakSet();

function focusNewPart() {
  const part = document.querySelector("[data-focus]");
  if (!part || focusedParts.has(part)) return;
  focusedParts.add(part);
  (part.querySelector("[type=radio]:checked") ?? part.querySelector("input:not([type=hidden]), a"))?.focus({ preventScroll: true });
  (part.closest("section") ?? part).scrollIntoView({ block: "nearest" });
}

for (const part of document.querySelectorAll("[data-focus]")) focusedParts.add(part); // a new page keeps its anchor

// The focused element has moved, or has gone as an answered button does. Do not bring up a phone's keyboard for that.
function restoreFocus(focused) {
  if (focused.isConnected) return focused.focus({ preventScroll: true });
  const typing = !matchMedia("(pointer: coarse)").matches && byId("message");
  (typing || byId("turns") || byId("page")).focus({ preventScroll: true });
}

async function drawDraft(run) {
  if (!byId(`draft-${run}`)) return;
  const html = await fetchHtml(`/runs/${run}/draft`);
  if (html) morphChildren(byId(`draft-${run}`), html.body);
}

async function drawAndFollowEnd(draw) {
  const turns = byId("turns");
  const atEnd = turns && turns.scrollHeight - turns.scrollTop - turns.clientHeight < 80;
  await draw();
  if (atEnd) scrollToEnd();
}

function scrollToEnd() {
  byId("turns")?.scrollTo(0, byId("turns").scrollHeight);
}

if (!new URLSearchParams(location.search).has("turns")) scrollToEnd();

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
  byId("message").focus();
}

// --- News from the service. A browser allows a host few connections, so a hidden tab holds none.

let news;
let stamp = document.body.dataset.at;

async function listen() {
  news?.abort();
  if (document.hidden) return;
  news = new AbortController();
  const { signal } = news;
  await readNews(signal).catch(() => {}); // however it ends, the service is out of reach
  if (signal.aborted) return;
  setTimeout(() => (byId("offline").hidden = signal.aborted), 500);
  setTimeout(() => signal.aborted || listen(), 1000);
}

async function readNews(signal) {
  const response = await fetch(`/news?at=${stamp}`, { headers: keyHeader(), signal });
  if (!response.ok) return;
  byId("offline").hidden = true;
  showReminders([]); // the service sends those that still wait
  if (byId("failed").textContent === UNANSWERED) say();
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line) takeNews(JSON.parse(line));
  }
}

function showReminders(reminders) {
  const toasts = reminders.map(({ text, buttons }) => {
    const toast = Object.assign(document.createElement("div"), { className: "card reminder" });
    const row = Object.assign(document.createElement("div"), { className: "buttons" });
    for (const [label, value] of buttons) {
      const button = Object.assign(document.createElement("button"), { textContent: label });
      button.dataset.post = `/reminders?${new URLSearchParams({ button: value })}`;
      row.append(button);
    }
    toast.append(Object.assign(document.createElement("p"), { className: "verbatim", textContent: text }), row);
    return toast;
  });
  byId("reminders").replaceChildren(...toasts);
}

function takeNews({ draft, at, waiting, reminders }) {
  if (reminders) return showReminders(reminders);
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

// Ignore the second half of a double click: it could hit whatever has moved into the place of the first button.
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

let leaving = false; // the browser is on its way to another page

window.addEventListener("pageshow", () => (leaving = false));

const TEXT_FIELDS = "textarea, input:not([type=hidden], [type=checkbox], [type=file])";
const fieldsOf = (form) => [...(form?.querySelectorAll(TEXT_FIELDS) ?? [])];

document.addEventListener("submit", (event) => {
  if (!event.target.matches("[data-post]")) return;
  event.preventDefault();
  post(event.target, new FormData(event.target, event.submitter));
});

document.addEventListener("click", (event) => {
  const button = event.target.closest("button[data-post]");
  if (!button) return;
  event.preventDefault();
  post(button, new FormData());
});

document.addEventListener("change", ({ target }) => {
  if (target.matches("input[type=checkbox][data-post]")) postTick(target);
});

async function post(source, fields) {
  if (leaving || source.hasAttribute("data-busy")) return; // pressing it again does nothing
  if (source.dataset.confirm && !confirm(source.dataset.confirm)) return;
  if (source.id === "composer") fields.set("once", once);
  // "Always" approves the call as the owner has edited it.
  const edits = byId(source.dataset.edits)?.querySelector("form[data-unsaved]");
  for (const field of fieldsOf(edits)) fields.set(field.name, field.value);
  const form = edits ?? (source.matches("form") ? source : null);
  const sent = { form, values: new Map(fieldsOf(form).map((field) => [field, field.value])), files: attached };
  const body = source.enctype === "multipart/form-data" ? fields : new URLSearchParams(fields);

  source.setAttribute("data-busy", "");
  const reply = await request(source.dataset.post, { method: "POST", body }).catch(() => null);
  source.removeAttribute("data-busy");
  if (reply) showReply(source, sent, reply);
  else say(UNANSWERED, "failed");
}

function showReply(source, sent, { status, json, html }) {
  if (html && status === 409) return showEditConflict(html);
  if (html && status < 400) return byId(source.dataset.into)?.replaceChildren(...html.body.childNodes);
  if (!json || json.error) return say(json?.error ?? unexplained(status), "failed");
  if (source.id === "composer") afterSending(sent, json);
  else afterPosting(sent, json);
}

// The file changed while it was being edited. The service has sent the editor again, with both versions.
function showEditConflict(html) {
  say();
  document.title = html.title;
  byId("page").replaceWith(html.getElementById("page"));
  byId("page").querySelector("[autofocus]")?.focus();
}

const lastTicks = new WeakMap(); // by checkbox, so that its ticks reach the service in order

async function postTick(box) {
  if (leaving) return;
  const address = box.dataset.post;
  const body = new URLSearchParams(box.checked ? { [box.name]: box.value } : {});
  box.indeterminate = true; // until the service has answered
  const send = () => request(address, { method: "POST", body }).catch(() => null);
  lastTicks.set(box, Promise.resolve(lastTicks.get(box)).then(send));
  const reply = await lastTicks.get(box);
  const isSaved = Boolean(reply?.json && !reply.json.error);
  settleTick(box, isSaved);
  if (!reply) return say(TICK_LOST, "failed");
  if (isSaved) say(reply.json.said);
  else say(reply.json?.error ?? unexplained(reply.status), "failed");
  redraw();
}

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
    byId("after").value = location.pathname.split("/")[2] ?? "";
  }
  scrollToEnd();
  say(said);
  redraw();
}

function afterPosting({ form, values }, { said, to, ok }) {
  const hasTypedSince = form?.isConnected && [...values].some(([field, value]) => field.value !== value);
  if (hasTypedSince && form.elements.base) {
    const { base, head, text } = form.elements;
    const saved = (head?.value ?? "") + values.get(text);
    base.value = saved && !saved.endsWith("\n") ? `${saved}\n` : saved;
    return say(`${said} What you have typed since is not saved yet.`);
  }
  if (!hasTypedSince) form?.removeAttribute("data-unsaved");
  if (to) {
    sessionStorage.said = said;
    leaving = !document.querySelector("[data-unsaved]"); // else the browser asks, and they may stay
    return location.assign(to);
  }
  if (form && !hasTypedSince) {
    form.reset();
    form.closest("details.menu")?.removeAttribute("open");
  }
  say(said, ok ? "said" : "failed");
  redraw();
}

// A link inside a form saves a file that depends on the form's fields, so those are posted first.
async function download(link) {
  const form = link.closest("form[data-post]");
  if (form) {
    const body = new URLSearchParams(new FormData(form));
    const { json, status } = await request(form.dataset.post, { method: "POST", body });
    if (!json || json.error) throw new Error(json?.error ?? unexplained(status));
    redraw();
  }
  await saveFile(link.href);
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[download]");
  if (!link) return;
  event.preventDefault();
  download(link).catch((error) => say(`The file was not saved. ${error.message}`, "failed"));
});

// --- Typing

let searchTimer;

function search(form) {
  const query = new URLSearchParams([...new FormData(form)].filter(([name, value]) => value || name === "q"));
  history.replaceState(null, "", `?${query}`);
  redraw();
}

let attached = [];

function attach(files) {
  const all = new DataTransfer();
  attached = files;
  for (const file of files) all.items.add(file);
  byId("files").files = all.files;
  byId("attached").textContent = files.map((file) => file.name).join(", ") || "Attach";
  byId("detach").hidden = !files.length;
}

byId("detach")?.addEventListener("click", () => attach([]));

const allOptions = new WeakMap(); // by list. Some browsers cannot hide an option, so it is taken out.
const fold = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

function narrow(list, typed) {
  if (!allOptions.has(list)) allOptions.set(list, [...list.options]);
  const words = fold(typed).split(/\s+/);
  const chosen = list.value;
  const matches = allOptions.get(list).filter(({ text, value }) => words.every((word) => fold(`${text} ${value}`).includes(word)));
  const best = matches.find(({ value }) => fold(value) === fold(typed)) ?? matches.find(({ text }) => fold(text).startsWith(fold(typed)));
  list.replaceChildren(...matches);
  list.value = (typed && (best ?? matches[0])?.value) || chosen;
}

document.addEventListener("input", ({ target }) => {
  if (target.dataset.narrows) narrow(byId(target.dataset.narrows), target.value);
  if (target.id === "files") {
    const chosen = [...target.files];
    const others = attached.filter((file) => !chosen.some(({ name }) => name === file.name));
    attach([...others, ...chosen]);
  }
  if (target.id === "message") keepUnsent();
  if (target.form?.matches("[data-guard]")) target.form.setAttribute("data-unsaved", "");
  if (target.form?.matches("[data-search]")) {
    clearTimeout(searchTimer);
    searchTimer = setTimeout(search, 200, target.form);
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
    if (byId("failed").firstChild) say();
    else if (target.id === "message") byId("stop")?.click();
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
