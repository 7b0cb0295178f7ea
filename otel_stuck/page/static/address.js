// Where the reader is. The address holds the page, the target and the range; its history entry holds the open rows
// and the scroll position. So a reload, a copied link and the back button all come to the same place.

const opened = new Map(history.state?.opened);

/** Asks for the page to be drawn again. */
export const changed = () => dispatchEvent(new Event("changed"));

/** `{session, agent, segment, event, from, to}`, as far as the address has them. */
export const here = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export function address(place) {
  return `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value != null))}`;
}

export const agentAddress = (session, agent) => address({ session: session.id, agent });

/** The address of a segment or an event. The main agent's are on the overview, unless its own page is open. */
export function workAddress(session, agent, { segment, event }) {
  const onOverview = agent === session.agents[0].id && here().agent !== agent;
  return address({ session: session.id, agent: onOverview ? null : agent, segment, event });
}

/** Changes the address without a new history entry. */
export function amend(changes) {
  history.replaceState(history.state, "", address({ ...here(), ...changes }));
  changed();
}

export function remember() {
  history.replaceState({ opened: [...opened], scroll: scrollY }, "");
}

/** A row that was once open by default stays so, also when the default changes as the session grows. */
export function isOpen(key, byDefault = false) {
  if (byDefault && !opened.has(key)) opened.set(key, true);
  return opened.get(key) ?? false;
}

export function setOpen(key, open) {
  if (open === isOpen(key)) return;
  opened.set(key, open);
  changed();
}
