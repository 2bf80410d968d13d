// Keeps <main> fresh, in place, and says how old it is.
const main = document.querySelector("main");
const NOT_REFRESHING_AFTER = 20; // seconds without a whole new copy
let refreshedAt = Date.now();
let isAnswering = true;
let isPressed = false;

// Browsers restore ticks by position, which after a new death is another task's.
const boxes = () => [...main.querySelectorAll("input[type=checkbox]")];

function rememberTicks() {
  const ticks = boxes().filter((box) => box.checked).map((box) => box.value);
  history.replaceState({ ticks }, "");
}

function restoreTicks() {
  for (const box of boxes()) box.checked = !!history.state?.ticks?.includes(box.value);
}

// What a person has done to the page is theirs.
const callbacks = {
  beforeAttributeUpdated: (name, node) =>
    !(["open", "checked", "selected"].includes(name) || (name === "value" && node.matches("input:not([type=hidden], [type=checkbox])"))),
  beforeNodeRemoved: (node) => !node.matches?.(".mistake, tr:has(input:checked)"),
};

async function freshCopy() {
  // Without the address's own user and password, which fetch refuses.
  const address = location.origin + location.pathname + location.search;
  try {
    const reply = await fetch(address, { signal: AbortSignal.timeout(30_000) });
    return new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("main");
  } catch {
    return null; // which showAge reports
  }
}

async function refresh() {
  let isComplete = !isLoading(main);
  if (!document.hidden) {
    const fresh = await freshCopy();
    isAnswering = !!fresh;
    isComplete = !fresh || !(isLoading(fresh) || isPressed);
    // A whole page does not give way to a half-read one, or change under a click.
    if (fresh && !isPressed && (isComplete || isLoading(main))) {
      Idiomorph.morph(main, fresh, { callbacks });
      restoreTicks();
      refreshedAt = Date.now();
    }
  }
  showAge();
  schedule(isComplete);
}

const isLoading = (element) => "loading" in element.dataset;

function schedule(isComplete) {
  const seconds = isComplete ? Number(main.dataset.refresh) : 0.4;
  if (seconds) setTimeout(refresh, seconds * 1000);
}

function showAge() {
  const idle = (Date.now() - refreshedAt) / 1000;
  const seconds = Math.round(idle + Number(main.dataset.age));
  const age = seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
  const refreshes = !!main.dataset.refresh;
  const stale = document.getElementById("stale");
  document.getElementById("age").textContent = `As of ${age} ago${refreshes ? "" : "; not refreshing"}`;
  stale.hidden = !refreshes || (isAnswering && idle < NOT_REFRESHING_AFTER);
  const why = isAnswering ? "a new reading is under way" : "its server is not answering";
  stale.textContent = stale.hidden ? "" : `This page is not refreshing: ${why}. It is ${age} old.`;
}

addEventListener("change", rememberTicks);
addEventListener("pageshow", restoreTicks);
addEventListener("pointerdown", (event) => (isPressed = event.button === 0 && !event.target.closest("select")));
for (const name of ["pointerup", "pointercancel", "blur"]) addEventListener(name, () => (isPressed = false));
setInterval(showAge, 1000);
showAge();
schedule(!isLoading(main));
