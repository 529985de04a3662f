// Titles, reviews and IDs are only ever put in the page as text nodes.

const $ = (id) => document.getElementById(id);
const NAMED = ["item_id", "title", "brand", "categories", "given_id"];
const rows = new Map(); // by item ID
const state = { token: "", user: null, stored: [], added: [], view: null };
const turns = { find: 0, show: 0 }; // so that a slow answer does not replace a newer one

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children.filter(Boolean));
  return made;
}

function button(label, action) {
  const made = element("button", "", label);
  made.addEventListener("click", guarded(action));
  return made;
}

function guarded(action) {
  return async (event) => {
    event?.preventDefault();
    $("error").hidden = true;
    try {
      await action();
    } catch (error) {
      Object.assign($("error"), { textContent: error.message, hidden: false });
    }
  };
}

async function call(path, body) {
  const headers = state.token ? { Authorization: `Bearer ${state.token}` } : {};
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) });
  const answer = await response.json();
  $("sign-in").hidden = response.status !== 401;
  if (!response.ok) throw new Error(answer.error);
  for (const row of answer.rows ?? []) rows.set(row.item_id, row);
  return answer;
}

const title = (id) => rows.get(id)?.title ?? id;

function card(id, ...more) {
  const row = rows.get(id) ?? {};
  const others = Object.entries(row).filter(([name, value]) => value !== null && !NAMED.includes(name));
  const facts = [row.brand, row.categories?.split(" > ").at(-1), ...others.map((pair) => pair.join(" ").slice(0, 40))];
  const actions = element(
    "span",
    "actions",
    button("add", () => add(id)),
    button("similar", () => show({ path: "similar", body: { item_id: id }, title: `Similar to ${title(id)}` })),
    button("together", () => show({ path: "together", body: { items: [id] }, title: `Goes with ${title(id)}` })),
  );
  const made = element("li", "", element("div", "title", title(id)));
  made.append(element("div", "note", [id, ...facts].filter(Boolean).join(" · "), actions), ...more.filter(Boolean));
  made.dataset.item = id;
  return made;
}

async function find() {
  const turn = ++turns.find;
  const found = await call("lookup", { text: $("find").value });
  if (turn !== turns.find) return found;
  $("users").replaceChildren(...found.users.map((id) => button(id, () => choose(id))));
  $("found").replaceChildren(...found.items.slice(0, $("find").value ? undefined : 3).map((id) => card(id)));
  if (!found.users.length && !found.items.length) $("found").append(element("li", "note", "Nothing matches."));
  return found;
}

async function choose(user) {
  const stored = user === null ? [] : (await call("lookup", { user_id: user })).history;
  Object.assign(state, { user, stored, added: [] });
  $("question").placeholder = `What comes next for user_${user ?? "ID"}?`;
  await show(null);
}

async function add(id) {
  state.added.push(id);
  await show(null);
}

function showHistory() {
  const events = [...state.stored, ...state.added.map((id) => ({ item_id: id, event: "added here" }))];
  $("history-title").textContent = `History${state.user === null ? "" : ` of ${state.user}`}, newest first`;
  $("history").replaceChildren(
    ...events.reverse().map(({ item_id, event, time }) => {
      const made = card(item_id);
      made.prepend(element("span", "tag", [event, time?.slice(0, 10)].filter(Boolean).join(" ")));
      return made;
    }),
  );
}

function nextItems() {
  const body = state.user === null ? { history: state.added } : { user_id: state.user, events: state.added };
  return { path: "recommend", body, title: "Recommended" };
}

// `view` is another question than the next items, or null.
async function show(view) {
  const turn = ++turns.show;
  const { path, body, title: heading } = view ?? nextItems();
  const rules = Object.fromEntries(["where", "boost", "cap"].map((name) => [name, $(name).value.trim() || null]));
  const because = path === "recommend";
  showHistory();
  const answer = await call(path, { ...body, ...rules, k: Number($("k").value), because });
  const { items = [], scores, evidence = [] } = answer;
  await call("lookup", { items: [...items, ...(answer.because ?? []).flat(), ...evidence.map((one) => one.item_id)] });
  if (turn !== turns.show) return;
  state.view = view;
  $("back").hidden = view === null;
  $("list-title").textContent = heading;
  $("said").textContent = said(answer);
  $("list").replaceChildren(
    ...items.map((id, place) => {
      const made = card(id, reasons(id, answer.because?.[place] ?? []));
      made.prepend(element("span", "tag", scores[place].toFixed(2)));
      return made;
    }),
    ...evidence.map((one) => card(one.item_id, element("div", "because", `A review says: ${one.text}`))),
  );
}

function reasons(id, ids) {
  if (!ids.length) return null;
  const names = ids.map((one) => element("span", "", one === id ? "this item, in the history" : title(one)));
  return element("div", "because", "because of ", ...names);
}

function said(answer) {
  const parts = [];
  if ("prediction" in answer) parts.push(answer.quoted ? `“${answer.prediction}” (quoted)` : answer.prediction);
  if (answer.probability) parts.push(`(probability ${answer.probability})`);
  if (answer.items?.length === 0) parts.push("No item meets the rules.");
  if (answer.fallback) parts.push("There is no history to go by, so these are the most popular items.");
  if (answer.keywords) parts.push(`Keywords: ${answer.keywords.join(", ")}.`);
  if (answer.prompt) parts.push(`Read as prompt ${answer.prompt}.`);
  return parts.join(" ");
}

async function start() {
  const info = await call("info");
  const count = (number) => number.toLocaleString("en");
  $("run").textContent = `${info.run}, step ${count(info.step)}: ${count(info.users)} users, ${count(info.items)} items`;
  $("columns").textContent = `Columns: ${info.columns.join(", ")}`;
  await choose((await find()).users[0] ?? null);
}

const on = (id, event, action) => $(id).addEventListener(event, guarded(action));
on("find", "input", find);
on("rules", "submit", () => show(state.view));
on("ask", "submit", () => {
  const question = $("question").value || $("question").placeholder;
  return show({ path: "ask", body: { question }, title: question });
});
on("clear", "click", () => choose(null));
on("back", "click", () => show(null));
on("sign-in", "submit", () => {
  state.token = $("token").value.trim();
  return start();
});
guarded(start)();
