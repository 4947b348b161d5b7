"use strict";
// Text from the dump enters the page only as text nodes.
const { groups, nodes, texts } = JSON.parse(document.getElementById("data").textContent);
const MOST_CARDS = 36, GROUPS_AT_ONCE = 25, MOST_ROWS = 500;
const SECTIONS = [
  ["Blockers", ["blocked", "pending"]],
  ["Victims", ["preempted", "lost"]],
  ["Moves", ["evicted", "deleted", "placed"]],
];
const search = document.getElementById("search");
const lowered = texts.map((text) => text.toLowerCase());
const drawn = new Map(nodes.map((node) => [node, []]));

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => `${Math.round(share * 100)}%`;
const fill = (share) => `fill-${[0.25, 0.5, 0.75, 0.9].filter((step) => share >= step).length}`;
const shareOf = (node, side, name) => (node.allocatable[name] ? (node[side][name] ?? 0) / node.allocatable[name] : 0);

function stateOf(node, side) {
  if (side === "after" || node.state === "down" || node.state === "cordoned") return node.state;
  return node.state === "added" ? "absent" : "ready";
}

function meter(label, share) {
  const level = element("div", fill(Math.max(share, 0.25)));
  level.style.width = percent(Math.min(share, 1));
  return element("div", "meter", element("span", "", label), element("div", "track", level), element("span", "", percent(share)));
}

function card(node, side) {
  const state = stateOf(node, side), pods = counted(node[side].pods, "pod");
  const title = element("p", "", element("b", "", node.name), element("span", "", state === "ready" ? pods : `${state}, ${pods}`));
  return element("div", `card ${state}`, title, meter("CPU", shareOf(node, side, "cpu")), meter("memory", shareOf(node, side, "memory")));
}

function cell(node, side) {
  const fullest = Math.max(...Object.keys(node[side]).map((name) => shareOf(node, side, name)));
  return element("div", `cell ${fill(fullest)} ${stateOf(node, side)}`);
}

function describe(node) {
  const figures = Object.keys({ ...node.before, ...node.after }).map((name) =>
    name === "pods"
      ? `pods ${node.before.pods} → ${node.after.pods}`
      : `${name} ${percent(shareOf(node, "before", name))} → ${percent(shareOf(node, "after", name))}`);
  const labels = node.labels.map((number) => texts[number]).join(", ");
  document.getElementById("detail").replaceChildren(element("b", "", node.name), ` ${node.state}: ${figures.join(", ")}. ${labels}`);
}

function zoneShare(members, side) {
  const serving = members.filter((node) => !["absent", "failed", "deleted", "down", "drained"].includes(stateOf(node, side)));
  const total = (amounts) => serving.reduce((sum, node) => sum + (node[amounts].cpu ?? 0), 0);
  return total("allocatable") ? percent(total(side) / total("allocatable")) : "none";
}

function drawNodes() {
  const asCards = nodes.length <= MOST_CARDS, zones = new Map();
  for (const node of nodes) (zones.get(node.zone) ?? zones.set(node.zone, []).get(node.zone)).push(node);
  const root = document.getElementById("zones");
  root.style.setProperty("--cell", `${nodes.length > 2000 ? 6 : nodes.length > 400 ? 11 : 20}px`);
  root.append(element("div", "zone", element("span"), element("span", "side", "Before"), element("span", "side", "After")));
  for (const zone of [...zones.keys()].sort()) {
    const members = zones.get(zone);
    const sides = ["before", "after"].map((side) => {
      const grid = element("div", asCards ? "cards" : "nodes");
      for (const node of members) {
        const shape = grid.appendChild((asCards ? card : cell)(node, side));
        shape.onmouseenter = () => describe(node);
        shape.onclick = () => { search.value = node.name; refresh(); };
        drawn.get(node).push(shape);
      }
      return grid;
    });
    const facts = [counted(members.length, "node"), `CPU ${zoneShare(members, "before")} → ${zoneShare(members, "after")}`];
    const title = element("div", "", element("b", "", zone || "no zone"), ...facts.map((fact) => element("small", "", fact)));
    root.append(element("div", "zone", title, ...sides));
  }
  const steps = ["under 25%", "25%", "50%", "75%", "90% and over"].map((label, step) => [`fill-${step}`, label]);
  const states = [...new Set(nodes.map((node) => node.state))].filter((state) => state !== "ready" && state !== "upgraded");
  const keys = [...steps, ...states.map((state) => [state, state])].flatMap(([look, label]) => [element("span", `cell ${look}`), label]);
  document.getElementById("legend").append(...(asCards ? ["Share of allocatable that pods request"] : ["Fullest resource:", ...keys]));
}

function groupRow(group, pods) {
  const places = [...new Set(pods.map(([, node]) => texts[node]).filter(Boolean))];
  const where = !places.length ? "" : places.length > 3 ? ` on ${counted(places.length, "node")}` : ` on ${places.join(", ")}`;
  const title = element("span", "", element("b", "", group.workload), ` in ${group.namespace}: ${counted(pods.length, "pod")}${where}`);
  const summary = element("summary", "", element("span", `tag ${group.outcome}`, group.outcome), title);
  if (["blocked", "pending", "preempted"].includes(group.outcome)) {
    summary.append(element("span", "note", texts[pods[0][2]].split(/ no new claims | preemption: /)[0]));
  }
  const details = element("details", "", summary);
  details.addEventListener("toggle", () => {
    const rows = pods.slice(0, MOST_ROWS).map(([name, node, message]) =>
      element("tr", "", element("td", "", name), element("td", "", texts[node]), element("td", "note", texts[message])));
    if (pods.length > MOST_ROWS) rows.push(element("tr", "", element("td", "note", "Search to see the others.")));
    details.append(element("table", "", ...rows));
  }, { once: true });
  return details;
}

function podSection(title, found) {
  const total = found.reduce((sum, [, pods]) => sum + pods.length, 0);
  const more = element("button", "", "Show more");
  const section = element("section", "", element("h2", "", `${title} `, element("small", "", counted(total, "pod"))), more);
  more.onclick = () => {
    more.before(...found.splice(0, GROUPS_AT_ONCE).map(([group, pods]) => groupRow(group, pods)));
    more.hidden = !found.length;
  };
  more.onclick();
  return section;
}

function refresh() {
  const query = search.value.trim().toLowerCase();
  const hits = lowered.map((text) => text.includes(query));
  // A node's whole name means that node, and not those whose names begin with it.
  const exact = nodes.find((node) => node.name.toLowerCase() === query);
  const isNamed = (node) => `${node.name} ${node.zone} ${node.state}`.toLowerCase().includes(query) || node.labels.some((n) => hits[n]);
  const named = new Set((exact ? [exact] : nodes.filter(isNamed)).map((node) => node.name));
  const lit = new Set(named), found = [];
  for (const group of groups) {
    const isWhole = !exact && `${group.outcome} ${group.namespace} ${group.workload}`.toLowerCase().includes(query);
    const pods = isWhole ? group.pods : group.pods.filter(([name, node, message]) =>
      named.has(texts[node]) || (!exact && (hits[message] || `${group.namespace}/${name}`.toLowerCase().includes(query))));
    for (const [, node] of pods) lit.add(texts[node]);
    if (pods.length) found.push([group, pods]);
  }
  for (const [node, shapes] of drawn) for (const shape of shapes) shape.classList.toggle("dim", !lit.has(node.name));
  const sections = SECTIONS.map(([title, outcomes]) => [title, found.filter(([group]) => outcomes.includes(group.outcome))]);
  const shown = sections.filter(([, some]) => some.length).map(([title, some]) => podSection(title, some));
  const nothing = element("section", "note", query ? "No pod that the change touches matches." : "The change touches no pod.");
  document.getElementById("pods").replaceChildren(...(shown.length ? shown : [nothing]));
}

drawNodes();
search.addEventListener("input", refresh);
refresh();
