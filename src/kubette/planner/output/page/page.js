"use strict";
// Text from the dump enters the page only as text nodes.
const { causes, groups, nodes, texts } = JSON.parse(document.getElementById("data").textContent);
const MOST_CARDS = 36, CAUSES_AT_ONCE = 8, HITS_AT_ONCE = 5, GROUPS_AT_ONCE = 10, ROWS_AT_ONCE = 100;
const search = document.getElementById("search");
const shapes = new Map(nodes.map((node) => [node, []]));
for (const group of groups) {
  group.moves = group.moves.map(([action, oldName, source, newName, target, reason, existed]) =>
    ({ action: texts[action], oldName, source: texts[source], newName, target: texts[target], reason: texts[reason], existed }));
}
for (const node of nodes) node.labels = node.labels.map((number) => texts[number]);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function button(className, onclick, ...children) {
  return Object.assign(element("button", className, ...children), { type: "button", onclick });
}

// Puts the first items in the container, and returns it with a button for the next ones.
function paged(container, items, count, draw) {
  let shown = 0;
  const more = button("more", () => {
    container.append(...items.slice(shown, shown += shown ? Math.max(count, 25) : count).map(draw));
    more.hidden = shown >= items.length;
    more.textContent = more.hidden ? "" : `Show more (${number(items.length - shown)} left)`;
  });
  more.onclick();
  return [container, more];
}

const number = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => `${Math.round(share * 100)}%`;
const distinct = (values) => [...new Set(values)].filter(Boolean);
const tag = (word, text = word) => element("span", `tag ${word}`, text);

// Causes and pods

function causeCard([cause, hits]) {
  const row = (hit) => element("li", "", element("b", "", hit.title), element("span", "note", hit.text));
  const count = hits.length > 1 ? [" ", element("small", "", counted(hits.length, "workload"))] : [];
  return element("div", `cause ${cause.verdict}`, element("h3", "", cause.text, ...count),
    ...(cause.remedy ? [element("p", "", cause.remedy)] : []), ...paged(element("ul", "hits"), hits, HITS_AT_ONCE, row));
}

function route(move) {
  if (move.action === "blocked") return `stays on ${move.source}`;
  return `${move.source || "new"} → ${move.target || (move.newName ? "pending" : "gone")}`;
}

function moveRow(move) {
  const names = distinct([move.oldName, move.newName]).join(" → ");
  return element("li", "move", tag(move.action), element("span", "route", route(move)),
    element("span", "", names, element("span", "note reason", move.reason)));
}

function groupRow([group, moves]) {
  const actions = distinct(moves.map((move) => move.action)).map((action) =>
    tag(action, `${number(moves.filter((move) => move.action === action).length)} ${action}`));
  const routes = distinct(moves.map(route));
  const where = routes.length > 2 ? `${routes[0]}, and ${number(routes.length - 1)} more` : routes.join(", ");
  const summary = element("summary", "", element("b", "", group.title), element("span", "ready", group.readiness),
    element("span", "tags", ...actions), element("span", "note", where));
  const details = element("details", "", summary);
  details.addEventListener("toggle", () => details.append(...paged(element("ul", "moves"), moves, ROWS_AT_ONCE, moveRow)), { once: true });
  return details;
}

// Nodes

const stateOf = (node, side) => (side === "after" ? node.state : node.state_before);
const fill = (share) => `fill-${[0.25, 0.5, 0.75, 0.9].filter((step) => share >= step).length}`;
const shareOf = (node, side, name) => (node.allocatable[name] ? (node[side][name] ?? 0) / node.allocatable[name] : 0);

function meter(label, share) {
  const level = element("span", fill(Math.max(share, 0.25)));
  level.style.width = percent(Math.min(share, 1));
  return element("span", "meter", element("span", "", label), element("span", "track", level), element("span", "", percent(share)));
}

function card(node, side) {
  const state = stateOf(node, side), pods = counted(node[side].pods, "pod");
  const title = element("span", "title", element("b", "", node.name), element("span", "", state === "ready" ? pods : `${state}, ${pods}`));
  return element("button", `card ${state}`, title, meter("CPU", shareOf(node, side, "cpu")), meter("memory", shareOf(node, side, "memory")));
}

function cell(node, side) {
  const fullest = Math.max(...Object.keys(node[side]).map((name) => shareOf(node, side, name)));
  const made = element("button", `cell ${fill(fullest)} ${stateOf(node, side)}`);
  made.title = `${node.name} ${side}: ${stateOf(node, side)}, ${percent(fullest)} full`;
  return made;
}

function podsOn(node) {
  const before = [], after = [];
  for (const group of groups) {
    for (const move of group.moves) {
      const name = (own) => `${group.namespace}/${own}`;
      if (move.source === node.name && move.existed) before.push([name(move.oldName || move.newName), move]);
      if (move.target === node.name) after.push([name(move.newName), move]);
      else if (move.source === node.name && move.action === "blocked") after.push([name(move.oldName), move]);
    }
  }
  const untouched = node.untouched_pods.map((name) => [name]);
  return { before: [...before, ...untouched], after: [...after, ...untouched] };
}

let chosen = null;

function closePanel() {
  document.getElementById("detail")?.remove();
  for (const shape of shapes.get(chosen) ?? []) shape.setAttribute("aria-expanded", "false");
  chosen = null;
}

// The panel takes room of its own below the node's zone, so it never covers a node.
function choose(node, shape) {
  const wasChosen = chosen === node;
  closePanel();
  if (wasChosen) return;
  for (const each of shapes.get(chosen = node)) each.setAttribute("aria-expanded", "true");
  const pods = podsOn(node), resources = distinct([...Object.keys(node.before), ...Object.keys(node.after)]);
  const podRow = ([name, move]) => element("li", "", name, ...(move ? [" ", tag(move.action), " ", element("span", "note", route(move))] : []));
  const column = (side) => element("div", side, element("p", "side", `${side}: ${stateOf(node, side)}, ${counted(pods[side].length, "pod")}`),
    ...resources.map((name) => meter(name, shareOf(node, side, name))), element("ul", "", ...pods[side].map(podRow)));
  const close = button("more", () => { closePanel(); shape.focus(); }, "Close");
  const panel = element("div", "", element("div", "toolbar", element("h3", "", node.name), close),
    element("div", "sides", column("before"), column("after")), element("p", "note labels", node.labels.join(", ")));
  Object.assign(panel, { id: "detail", role: "region", ariaLabel: node.name });
  const zone = shape.closest(".zone");
  zone.after(panel);
  zone.onkeydown = panel.onkeydown = (event) => { if (event.key === "Escape") close.onclick(); };
  panel.scrollIntoView({ block: "nearest" });
}

// Thousands of cells are one stop for the Tab key, and the arrow keys move within them.
function moveFocus(event) {
  const all = [...event.currentTarget.children], index = all.indexOf(event.target);
  const columns = all.filter((each) => each.offsetTop === all[0].offsetTop).length;
  const step = { ArrowRight: 1, ArrowLeft: -1, ArrowDown: columns, ArrowUp: -columns, Home: -index, End: all.length - 1 - index }[event.key];
  const next = step && all[index + step];
  if (!next || next.disabled) return;
  event.preventDefault();
  if (next.tabIndex < 0) [event.target.tabIndex, next.tabIndex] = [-1, 0];
  next.focus();
}

function grid(members, side, asCards) {
  const made = element("div", asCards ? "cards" : "nodes");
  const first = members.find((node) => stateOf(node, side) !== "absent");
  for (const node of members) {
    const shape = made.appendChild((asCards ? card : cell)(node, side));
    Object.assign(shape, { type: "button", disabled: stateOf(node, side) === "absent", ariaExpanded: "false" });
    shape.tabIndex = asCards || node === first ? 0 : -1;
    shape.onclick = () => choose(node, shape);
    shapes.get(node).push(shape);
  }
  made.onkeydown = moveFocus;
  return made;
}

function zoneShare(members, side) {
  const serving = members.filter((node) => !["absent", "failed", "deleted", "down", "drained"].includes(stateOf(node, side)));
  const total = (amounts) => serving.reduce((sum, node) => sum + (node[amounts].cpu ?? 0), 0);
  return total("allocatable") ? percent(total(side) / total("allocatable")) : "none";
}

function drawNodes() {
  const asCards = nodes.length <= MOST_CARDS, zones = new Map();
  const addedLast = [...nodes].sort((a, b) => (a.state_before === "absent") - (b.state_before === "absent"));
  for (const node of addedLast) (zones.get(node.zone) ?? zones.set(node.zone, []).get(node.zone)).push(node);
  const root = document.getElementById("zones");
  root.style.setProperty("--cell", `${nodes.length > 2000 ? 8 : nodes.length > 400 ? 12 : 20}px`);
  root.append(element("div", "zone", element("span"), element("span", "side", "Before"), element("span", "side", "After")));
  for (const zone of [...zones.keys()].sort()) {
    const members = zones.get(zone);
    const facts = [counted(members.length, "node"), `CPU ${zoneShare(members, "before")} → ${zoneShare(members, "after")}`];
    const title = element("div", "", element("b", "", zone || "no zone"), ...facts.map((fact) => element("small", "", fact)));
    root.append(element("div", "zone", title, grid(members, "before", asCards), grid(members, "after", asCards)));
  }
  const steps = ["under 25%", "25%", "50%", "75%", "90% and over"].map((label, step) => [`fill-${step}`, label]);
  const states = distinct(nodes.flatMap((node) => [node.state_before, node.state])).filter((state) => !["ready", "upgraded", "absent"].includes(state));
  const keys = [...steps, ...states.map((state) => [state, state])].map(([look, label]) => element("span", "key", element("span", `cell ${look}`), label));
  document.getElementById("legend").append(...(asCards ? ["Share of allocatable that pods request"] : ["Fullest resource:", ...keys]));
}

// Search

// Every word must match. A word that is the whole name of a workload or a node means that one, not those that begin with it.
function matcher(query) {
  const names = new Set([...groups, ...nodes, ...causes.flatMap((cause) => cause.hits)].map((each) => each.name.toLowerCase()));
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  return (exactNames, text) => {
    const lowered = words.length ? text.toLowerCase() : "";
    return words.every((word) => (names.has(word) ? exactNames.some((name) => name.toLowerCase() === word) : lowered.includes(word)));
  };
}

function refresh() {
  const query = search.value.trim(), matches = matcher(query);
  const described = new Map(nodes.map((node) => [node.name, `${node.zone} ${node.state} ${node.labels.join(" ")}`]));
  const lit = new Set(), found = [];
  for (const group of groups) {
    const moves = !query ? group.moves : group.moves.filter((move) => matches([group.name, group.namespace, move.source, move.target],
      `${group.title} ${group.namespace}/${move.oldName} ${group.namespace}/${move.newName} ${move.action} ${move.reason} ${route(move)}`));
    for (const move of moves) lit.add(move.source).add(move.target);
    if (moves.length) found.push([group, moves]);
  }
  for (const [node, drawn] of shapes) {
    const isLit = !query || lit.has(node.name) || matches([node.name], `${node.name} ${described.get(node.name)}`);
    for (const shape of drawn) shape.classList.toggle("dim", !isLit);
  }
  const titles = new Set(found.map(([group]) => group.title));
  const hitsOf = (cause) => cause.hits.filter((hit) => titles.has(hit.title) || matches([hit.name], `${cause.text} ${hit.title} ${hit.text}`));
  const shown = causes.map((cause) => [cause, hitsOf(cause)]).filter(([cause, hits]) => hits.length || !cause.hits.length);
  document.getElementById("causes").replaceChildren(...(!shown.length ? [] : [
    element("section", "", element("h2", "", "Causes"), ...paged(element("div"), shown, CAUSES_AT_ONCE, causeCard))]));
  const total = found.reduce((sum, [, moves]) => sum + moves.length, 0);
  const heading = element("h2", "", "Pods ", element("small", "", `${number(total)} in ${counted(found.length, "workload")}`));
  document.getElementById("pods").replaceChildren(found.length
    ? element("section", "", heading, ...paged(element("div", "groups"), found, GROUPS_AT_ONCE, groupRow))
    : element("section", "note", query ? "No pod that the change touches matches." : "The change touches no pod."));
}

drawNodes();
search.addEventListener("input", refresh);
refresh();
