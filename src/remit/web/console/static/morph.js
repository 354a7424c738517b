// Update an element in place to match a fresh copy from the service.
// Elements that stay are reused, so focus, scrolling, selection, open menus and typed text all survive.
"use strict";

// The browser or console.js sets these attributes, so the service's copy says nothing about them.
const LOCAL_ATTRIBUTES = new Set(["open", "data-unsaved", "data-busy"]);

function morph(current, fresh) {
  if (current.hasAttribute("data-keep")) return;
  copyAttributes(current, fresh);
  if (current.matches("textarea") && current.defaultValue !== fresh.defaultValue) current.value = fresh.defaultValue;
  if (!current.isEqualNode(fresh)) morphChildren(current, fresh);
}

function copyAttributes(current, fresh) {
  for (const { name, value } of fresh.attributes) {
    if (LOCAL_ATTRIBUTES.has(name) || current.getAttribute(name) === value) continue;
    current.setAttribute(name, value);
    if (name === "value" && current.matches("input")) current.value = value;
  }
  for (const name of current.getAttributeNames()) {
    if (!LOCAL_ATTRIBUTES.has(name) && !fresh.hasAttribute(name)) current.removeAttribute(name);
  }
}

function morphChildren(parent, freshParent) {
  const { reused, unused } = pairChildren(parent, freshParent);
  for (const element of unused) element.remove();

  let next = parent.firstChild; // everything before this node is up to date
  const removeNext = () => {
    const node = next;
    next = next.nextSibling;
    node.remove();
  };
  for (const fresh of [...freshParent.childNodes]) {
    const current = reused.get(fresh);
    if (current) {
      while (next && !(next instanceof Element)) removeNext();
      if (current === next) next = next.nextSibling;
      else parent.insertBefore(current, next);
      morph(current, fresh);
    } else if (fresh instanceof Text && next instanceof Text) {
      if (next.data !== fresh.data) next.data = fresh.data;
      next = next.nextSibling;
    } else {
      parent.insertBefore(fresh, next);
    }
  }
  while (next) removeNext();
}

// Best match first. An element with an id only ever matches that id, so a button never turns into another one.
const MATCHERS = [
  (current, fresh) => fresh.id && current.id === fresh.id && current.tagName === fresh.tagName,
  (current, fresh) => current.isEqualNode(fresh),
  (current, fresh) =>
    !current.id && !fresh.id && current.tagName === fresh.tagName && current.classList.value === fresh.classList.value,
];

// Return the child to reuse for each fresh child, and the children that are left over.
function pairChildren(parent, freshParent) {
  const reused = new Map();
  const unused = [...parent.children];
  for (const matches of MATCHERS) {
    for (const fresh of freshParent.children) {
      if (reused.has(fresh)) continue;
      const index = unused.findIndex((current) => matches(current, fresh));
      if (index >= 0) reused.set(fresh, unused.splice(index, 1)[0]);
    }
  }
  return { reused, unused };
}
