// Follows the address, keeps the page fresh, and draws it.

import { address, agentAddress, here, remember } from "./address.js";
import { agentPage } from "./agent.js";
import { live, opening, read, Refusal } from "./data.js";
import { h, patch } from "./dom.js";
import { overviewPage } from "./overview.js";
import { agentOf } from "./parts.js";
import { sessionsPage } from "./sessions.js";
import { counted } from "./words.js";
import { openTarget } from "./work.js";

const REFRESH_MS = 1000;

let shown = {}; // what the page was last drawn from
let arriving = true; // the reader has come to an address, and has not yet been brought to its place
let latest = 0;

async function load(place) {
  if (!place.session) return { listing: await read("sessions") };
  const [notices, session, reviews] = await Promise.all(
    ["notices", "session", "reviews"].map((name) => read(name, place.session)),
  );
  const agent = place.agent ? agentOf(session, place.agent) : session.agents[0];
  if (!agent) throw new Refusal("This session has no such agent.");
  return { notices, session, reviews, agent, own: !!place.agent, detail: await read("agent", session.id, agent.id) };
}

async function refresh() {
  const turn = ++latest;
  const next = await load(here()).catch((error) =>
    error instanceof Refusal ? { refusal: error.message } : { ...(arriving ? {} : shown), offline: true },
  );
  if (turn !== latest) return;
  if (next.listing?.sessions.length === 1 && !location.href.includes("#")) {
    history.replaceState(null, "", address({ session: next.listing.sessions[0].id }));
    return refresh();
  }
  const same = Object.keys({ ...shown, ...next }).every((key) => shown[key] === next[key]);
  shown = next;
  if (arriving && (next.listing || next.session)) arrive();
  else if (!same) draw();
}

function arrive() {
  const scroll = history.state?.scroll;
  if (scroll == null && shown.session) openTarget(shown.session, shown.agent, shown.detail.events);
  arriving = false;
  draw();
  const target = document.querySelector(".target > summary");
  (target ?? document.querySelector("h1")).focus({ preventScroll: true });
  if (scroll == null && target) target.scrollIntoView({ block: "center" });
  else scrollTo(0, scroll ?? 0);
}

function draw() {
  const { session, agent, own } = shown;
  const name = [own && agent.label, session?.title ?? "Sessions", "otel-stuck"].filter(Boolean).join(" · ");
  document.title = (session?.problems ? `(${counted(session.problems, "problem")}) ` : "") + name;
  patch(document.getElementById("app"), [topBar(), h("main", {}, noticeList(), page())]);
}

function page() {
  if (shown.listing) return sessionsPage(shown.listing);
  if (shown.session) return shown.own ? agentPage(shown) : overviewPage(shown);
  return h("p.empty", { role: "alert" }, shown.refusal ?? "otel-stuck view does not answer.");
}

function topBar() {
  const { session, agent, own, offline } = shown;
  const line = [];
  for (let member = own && agent; member; member = agentOf(session, member.parent)) line.unshift(member);
  const state = offline ? "Not connected" : live ? "Live" : "Saved copy";
  return h(
    "header.top",
    {},
    h("strong", {}, "otel-stuck"),
    h(
      "nav",
      { "aria-label": "Breadcrumb" },
      h("a", { href: "#" }, "Sessions"),
      session && h("a", { href: address({ session: session.id }) }, "Overview"),
      line.map((member) => h("a", { href: agentAddress(session, member.id) }, member.label)),
    ),
    h("span.status", { role: "status", "data-status": offline ? "failed" : live ? "running" : null }, state),
  );
}

function noticeList() {
  const notices = shown.listing?.notices ?? shown.notices ?? [];
  return (
    notices.length > 0 &&
    h(
      "details.notice.reading",
      {},
      h("summary", {}, `Some input could not be read: ${notices[0]}`),
      h(
        "ul",
        {},
        notices.map((notice) => h("li", {}, notice)),
      ),
    )
  );
}

function moved() {
  arriving = true;
  refresh();
}

// Links are followed by hand so that a link to the present address still jumps to its target.
function follow(click) {
  const href = click.target.closest('a[href^="#"]')?.getAttribute("href");
  if (!href || click.ctrlKey || click.metaKey || click.shiftKey || click.altKey) return;
  click.preventDefault();
  remember();
  history[href === location.hash ? "replaceState" : "pushState"](null, "", href);
  moved();
}

let rememberTimer;
function rememberSoon() {
  clearTimeout(rememberTimer);
  rememberTimer = setTimeout(() => arriving || remember(), 150);
}

async function keepFresh() {
  try {
    await refresh();
  } finally {
    if (live) setTimeout(keepFresh, REFRESH_MS);
  }
}

history.scrollRestoration = "manual";
if (opening && !location.hash) history.replaceState(null, "", address(opening));
addEventListener("click", follow);
addEventListener("popstate", moved);
addEventListener("changed", () => arriving || draw());
for (const type of ["scroll", "changed"]) addEventListener(type, rememberSoon);
addEventListener("beforeunload", () => arriving || remember());
keepFresh();
