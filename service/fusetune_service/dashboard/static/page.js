// The server renders every page. This script sends the token, swaps parts of a page for fresh ones, and
// makes changes through the API. The markup says what it wants:
//   data-region                an element, with an id, that a swap replaces
//   data-swap                  a link or form that swaps the regions, rather than load the page anew
//   data-live="N"              the regions are swapped every N seconds
//   data-action, data-submit   a button or form that runs the function of that name, below

const TOKEN = "fusetune-token";
const THEME = "fusetune-theme";
const UNREACHABLE = "The service does not answer.";
const html = document.documentElement;
const root = html.dataset.root;
const byId = (id) => document.getElementById(id);

// The token is no cookie: that would also go to every other port of this host, and with forged requests.
const storedToken = () => sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN);

function forgetToken() {
  sessionStorage.removeItem(TOKEN);
  localStorage.removeItem(TOKEN);
}

// Unlike fetch, this reports an upload's progress, and parses HTML without a sink that the policy forbids.
function send(method, url, { type = "blob", token = storedToken(), body, onProgress } = {}) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open(method, url);
    request.responseType = type;
    if (token) request.setRequestHeader("Authorization", `Bearer ${token}`);
    if (onProgress) request.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    request.onload = () => resolve(request);
    request.onerror = () => reject(new Error(UNREACHABLE));
    request.send(body);
  });
}

async function callApi(method, path, options) {
  const { status, response } = await send(method, root + path, options);
  if (status < 400) return response;
  const isProblem = response.type === "application/problem+json";
  throw new Error(isProblem ? JSON.parse(await response.text()).detail : `The service answered ${status}.`);
}

function warn(message) {
  const alert = byId("alert");
  alert.textContent = message;
  alert.hidden = !message;
}

async function attempt(work) {
  warn("");
  try {
    await work();
  } catch (error) {
    warn(error.message);
    byId("alert").scrollIntoView({ block: "nearest" });
  }
}

let latest = 0;

// Fetch a page, and put it, or only its regions, in place of this one.
async function show(url, { whole = false, unasked = false } = {}) {
  const turn = ++latest;
  const { status, response: page } = await send("GET", url, { type: "document" });
  if (turn !== latest) return;
  if (!page?.getElementById("main") || (unasked && status >= 500)) throw new Error(UNREACHABLE);
  if (unasked && document.querySelector("[data-region]:active")) return; // It would swallow a click.
  if (status === 401) forgetToken();
  history.replaceState(null, "", url);
  const focused = document.activeElement?.id;
  const holder = document.activeElement?.closest("[data-region]")?.id;
  const regions = [...document.querySelectorAll("[data-region]")];
  if (whole || status >= 400) {
    document.title = page.title;
    document.body.replaceWith(page.body);
  } else {
    for (const region of regions) replace(region, page.getElementById(region.id));
  }
  if (document.activeElement === document.body) {
    (byId(focused) ?? byId(holder))?.focus({ preventScroll: true });
  }
  centreGraph();
}

function replace(old, fresh) {
  for (const details of old.querySelectorAll("details[id]")) {
    fresh.querySelector(`#${details.id}`)?.toggleAttribute("open", details.open);
  }
  if (!old.isEqualNode(fresh)) old.replaceWith(fresh);
}

function centreGraph() {
  const canvas = document.querySelector(".canvas");
  if (!canvas) return;
  const frame = canvas.getBoundingClientRect();
  const box = canvas.querySelector("[aria-current]").getBoundingClientRect();
  const offset = (start, end) => (box[start] + box[end] - frame[start] - frame[end]) / 2;
  canvas.scrollBy(offset("left", "right"), offset("top", "bottom"));
}

let swapping = 0;

async function swap(url) {
  swapping++;
  await attempt(() => show(url));
  swapping--;
}

async function keepLive() {
  const live = document.querySelector("[data-live]");
  if (live && !document.hidden && !swapping && getSelection().isCollapsed) {
    try {
      await show(location.href, { unasked: true });
      if (byId("alert").textContent === UNREACHABLE) warn("");
    } catch (error) {
      warn(error.message);
    }
  }
  scheduleRefresh();
}

function scheduleRefresh() {
  setTimeout(keepLive, 1000 * (document.querySelector("[data-live]")?.dataset.live ?? 1));
}

const actions = {
  async change({ dataset }) {
    if (dataset.confirm && !confirm(dataset.confirm)) return;
    await callApi(dataset.method, dataset.path);
    await show(location.href, { whole: true });
  },

  async download({ dataset }) {
    const href = URL.createObjectURL(await callApi("GET", dataset.path));
    Object.assign(document.createElement("a"), { href, download: dataset.name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  },

  async copy(button) {
    const code = button.closest(".snippet").querySelector("code");
    // Over plain HTTP beyond loopback there is no clipboard, and the selection is left for the user to copy.
    if (!navigator.clipboard) return getSelection().selectAllChildren(code);
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  },

  switchTheme() {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const theme = (html.dataset.theme || system) === "dark" ? "light" : "dark";
    html.dataset.theme = theme === system ? "" : theme;
    localStorage.setItem(THEME, html.dataset.theme);
  },

  async signIn() {
    const token = byId("token").value.trim();
    await callApi("GET", "/v1/caller", { token: encodeURI(token) });
    (byId("remember").checked ? localStorage : sessionStorage).setItem(TOKEN, token);
    await show(location.href, { whole: true });
  },

  signOut() {
    forgetToken();
    location.reload();
  },

  async upload(form) {
    const [file] = byId("module").files;
    const query = new URLSearchParams({ name: [...file.name].slice(0, 200).join("") });
    for (const [name, text] of new FormData(form)) {
      for (const value of text.match(/[^\s,]+/g) ?? []) query.append(name, value);
    }
    const [button, bar] = form.querySelectorAll("button, progress");
    [button.disabled, bar.hidden] = [true, false];
    try {
      const job = await callApi("POST", `/v1/jobs?${query}`, { body: file, onProgress: (done) => (bar.value = done) });
      location.assign(`${root}/jobs/${JSON.parse(await job.text()).id}`);
    } finally {
      [button.disabled, bar.hidden] = [false, true];
    }
  },
};

function filter(form) {
  const url = new URL(location.href);
  url.searchParams.delete("offset");
  for (const [name, value] of new FormData(form)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  swap(url);
}

document.addEventListener("click", async (event) => {
  const button = event.target.closest("[data-action]");
  if (button) return attempt(() => actions[button.dataset.action](button));
  const link = event.target.closest("a[data-swap]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const url = new URL(link.getAttribute("href"), location.href);
  await swap(url);
  const panel = byId(url.hash.slice(1));
  const { top, bottom } = panel?.getBoundingClientRect() ?? {};
  if (top > innerHeight - 100 || bottom < 100) panel.scrollIntoView();
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  event.preventDefault();
  if (form.matches("[data-swap]")) filter(form);
  else attempt(() => actions[form.dataset.submit](form));
});

let typing;
document.addEventListener("input", ({ target: { form } }) => {
  clearTimeout(typing);
  if (form?.matches("[data-swap]")) typing = setTimeout(() => filter(form), 200);
});

// A browser cannot send the token with a page's own request, so that came back as the sign-in form.
if (byId("sign-in") && storedToken()) {
  await attempt(() => show(location.href, { whole: true }));
  byId(location.hash.slice(1))?.scrollIntoView();
} else {
  centreGraph();
}
html.classList.remove("resuming");
scheduleRefresh();
