// Replaces <main> with a fresh copy as often as the page asks, unless somebody is using it.
let touched = false;
document.addEventListener("input", () => (touched = true));
document.addEventListener("click", (event) => (touched ||= !!event.target.closest("main summary")));

const inUse = (main) =>
  touched ||
  !getSelection().isCollapsed ||
  (main.contains(document.activeElement) && document.activeElement.matches("input, select"));

async function refresh() {
  const main = document.querySelector("main");
  if (!document.hidden && !inUse(main)) {
    let fresh = null;
    try {
      // Without the address's own user and password, which fetch refuses.
      const reply = await fetch(location.origin + location.pathname + location.search);
      fresh = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("main");
    } catch {
      // The notice below says so.
    }
    document.getElementById("offline").hidden = !!fresh;
    if (fresh && !inUse(main)) main.replaceWith(fresh);
  }
  schedule();
}

function schedule() {
  const seconds = Number(document.querySelector("main").dataset.refresh);
  if (seconds) setTimeout(refresh, seconds * 1000);
}

schedule();
