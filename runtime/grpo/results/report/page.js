// The sample browser. Prompts and completions only ever become text nodes.
const byId = (id) => document.getElementById(id);
const samples = JSON.parse(byId("samples").textContent);

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

const steps = () => samples[byId("run").value];
const groups = () => steps()[byId("step").value] ?? [];
const rowOf = (group) => `${group.environment}${group.row === null ? "" : `, row ${group.row}`}`;
const nameOf = (group, index) => `${index + 1}: ${rowOf(group)}`;
const everyGroup = () => Object.entries(steps()).flatMap(([step, own]) => own.map((group) => [step, group]));

function chooseRun() {
  const names = Object.keys(steps());
  const kept = names.includes(byId("step").value) ? byId("step").value : names.at(-1);
  byId("step").replaceChildren(...names.map((name) => new Option(name, name, false, name === kept)));
  const rows = new Set(everyGroup().flatMap(([, group]) => (group.row === null ? [] : rowOf(group))));
  byId("row").replaceChildren(new Option("none", ""));
  for (const row of [...rows].sort(new Intl.Collator("en", { numeric: true }).compare)) byId("row").add(new Option(row));
  chooseStep();
}

function chooseStep() {
  const options = groups().map((group, index) => new Option(nameOf(group, index), index));
  byId("group").replaceChildren(new Option("all", ""), ...options);
  show();
}

const images = JSON.parse(byId("images").textContent);

// An image stands in a text as <image:NAME>, which stays text if the page has no thumbnail of it.
function withImages(text) {
  return text.split(/(<image:[0-9a-f]{32}\.\w{3}>)/).map((piece, index) => {
    const src = index % 2 && images[piece.slice(7, -1)];
    return src ? Object.assign(new Image(), { src, alt: piece }) : piece;
  });
}

// What was said is a text, or a conversation as pairs of who spoke and what they said.
function said(className, what) {
  if (typeof what === "string") return element("pre", className, ...withImages(what));
  const turns = what.map(([who, text]) => element("div", "turn", element("small", "", who), said("", text)));
  return element("div", className, ...turns);
}

function article(group, ...title) {
  const [least, most] = ["least", "most"].map((id) => byId(id).valueAsNumber);
  const unbounded = Number.isNaN(least) && Number.isNaN(most);
  const within = ([reward]) => unbounded || (reward !== null && !(reward < least) && !(reward > most));
  const rows = group.samples.filter(within).sort(([a], [b]) => (b ?? -Infinity) - (a ?? -Infinity));
  const lines = rows.map(([reward, completion, ending]) =>
    element(
      "div",
      "sample",
      element("b", "", reward === null ? "none" : reward.toFixed(3)),
      said("", completion),
      element("i", "", ending === "length" ? "cut off" : ""),
    ),
  );
  return rows.length ? element("article", "", element("h3", "", ...title), said("prompt", group.prompt), ...lines) : [];
}

function ofTheStep() {
  return groups().flatMap((group, index) => {
    if (!["", String(index)].includes(byId("group").value)) return [];
    const follow = element("button", "", "Follow this row");
    follow.onclick = () => {
      byId("row").value = rowOf(group);
      show();
      byId("row").scrollIntoView();
    };
    return article(group, nameOf(group, index), group.row === null ? "" : follow);
  });
}

function ofTheRow() {
  return everyGroup().flatMap(([step, group]) => {
    if (rowOf(group) !== byId("row").value) return [];
    const rewards = group.samples.flatMap(([reward]) => reward ?? []);
    const mean = rewards.length ? (rewards.reduce((a, b) => a + b) / rewards.length).toFixed(3) : "none";
    return article(group, `Step ${step}: mean reward ${mean}`);
  });
}

function show() {
  const following = (byId("step").disabled = byId("group").disabled = byId("row").value !== "");
  const shown = following ? ofTheRow() : ofTheStep();
  byId("groups").replaceChildren(...(shown.length ? shown : ["No sample matches."]));
}

byId("run").onchange = chooseRun;
byId("step").onchange = chooseStep;
byId("row").onchange = byId("group").onchange = byId("least").oninput = byId("most").oninput = show;
chooseRun();
