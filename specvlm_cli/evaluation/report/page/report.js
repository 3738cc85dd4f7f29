"use strict";

const PAGE_SIZE = 20;
const FILTERS = {
  All: () => true,
  Wrong: (row) => row.right === false,
  Recovered: (row) => row.recovered,
  "Needs review": (row) => row.record.needs_review,
  Failed: (row) => row.record.error,
};

const byId = (id) => document.getElementById(id);
const embedded = (id) => JSON.parse(byId(id).textContent);
const rows = embedded("rows");
const view = { filter: "All", page: 0 };

// Strings become text nodes, so nothing that a user or a model wrote is ever parsed as HTML.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

const shortName = (model) => model.split("@")[0].replace(/\/+$/, "").split("/").pop();
const tag = (className, text) => element("span", `tag ${className}`, text);
const labelled = (label, value) => element("div", "", element("small", "", label), value);

function answer(row, reply) {
  if (!reply.answer) return element("b", "wrong", reply.truncated ? "(cut off)" : "(none)");
  if (row.right === null || row.record.error) return element("b", "", reply.answer);
  const right = row.right_answers.includes(reply.answer);
  return element("b", right ? "right" : "wrong", reply.answer, right ? " ✓" : " ✗");
}

function picture(row) {
  const { size: [width, height], base64 } = embedded(`thumbnail-${row.thumbnail}`);
  const image = Object.assign(new Image(width, height), { src: `data:image/webp;base64,${base64}`, alt: "" });
  image.style.height = "auto";
  const box = ([left, top, right, bottom], className, label) => {
    const node = element("div", className, label && element("b", "", label));
    const insets = [top / height, 1 - right / width, 1 - bottom / height, left / width];
    node.style.inset = insets.map((share) => `${100 * share}%`).join(" ");
    return node;
  };
  const boxes = (row.record.search?.turns ?? []).map((turn, index) => [
    (turn.vetoed ?? []).map((vetoed) => box(vetoed, "zoom vetoed")),
    turn.box && box(turn.box, "zoom", `${index + 1}`),
  ]);
  return element("figure", "", image, boxes);
}

// A line for each answer, and a column of NLLs for each model that scored it. Likelier is darker.
function matrix(row) {
  const { candidates } = row.record;
  const scorers = candidates.map((each) => each.model).filter((model) => candidates.some((each) => model in (each.nll ?? {})));
  const number = (model) => candidates.findIndex((each) => each.model === model) + 1;
  const nllCell = (nll) => {
    const cell = element("td", "figure heat", nll?.toFixed(2));
    cell.style.setProperty("--heat", Math.exp(-(nll ?? Infinity)));
    return cell;
  };
  const head = element("tr", "",
    element("th", "", "Pool"),
    element("th", "", "Answer"),
    scorers.map((model) => element("th", "figure", `NLL ${number(model)}`)),
    element("th", "figure", "Consensus"));
  const lines = candidates.map((each) => element("tr", "",
    element("td", "", `${number(each.model)}. ${shortName(each.model)} `, each.selected && tag("chosen", "expert")),
    element("td", "", answer(row, each)),
    scorers.map((model) => nllCell(each.nll?.[model])),
    element("td", "figure", each.consensus?.toFixed(2))));
  return element("table", "matrix", head, lines);
}

function reply(row, role, said) {
  const title = element("h3", "", `${role} `, element("small", "", `${shortName(said.model)}: `), answer(row, said));
  return [title, element("div", "said", said.text)];
}

function verdict(row, said) {
  if (said.early_exit) return element("p", "note", "The pool agreed, so draft and verdict were skipped.");
  const standIn = said.fallback && element("p", "note", `The prediction is the answer of ${said.fallback}.`);
  return [reply(row, "Verdict", said), standIn];
}

function draftToken(token) {
  const node = element("span", token.accepted ? "accepted" : "rejected", token.text);
  const figures = ["p_search", "p_prophet", "alpha", "consistency"];
  node.title = figures.map((name) => `${name} ${token[name]?.toPrecision(3)}`).join(", ");
  return node;
}

function turn({ text, box, drafted, accepted, tokens, error }, index) {
  const facts = [box && `zooms to ${box.join(", ")}`, drafted && `keeps ${accepted} of ${drafted} drafted tokens`, error];
  return [
    element("h3", "", `Turn ${index + 1} `, element("small", "", facts.filter(Boolean).join("; "))),
    tokens?.length && element("div", "said", "Prophet: ", tokens.map(draftToken)),
    element("div", "said", text),
  ];
}

function question(row) {
  const { record } = row;
  const tags = element("div", "tags",
    row.right !== null && (row.right ? tag("right", "right") : tag("wrong", "wrong")),
    row.recovered && tag("chosen", "recovered"),
    record.needs_review && tag("review", "needs review"),
    record.error && tag("wrong", "failed"),
    row.id);
  const options = row.options.map((option, index) => `\n${String.fromCharCode(65 + index)}. ${option}`);
  const answers = element("div", "answers",
    row.prediction !== null && labelled("Prediction", answer(row, { answer: row.prediction })),
    row.answers.length && labelled("Reference", element("b", "", row.answers.join(" | "))),
    record.score > 0 && record.score < 1 && labelled("Score", element("b", "", record.score.toFixed(2))),
    "agreement" in record && labelled("Agreement", element("b", "", `${Math.round(100 * record.agreement)}%`)));
  const body = element("div", "",
    tags,
    element("h2", "", row.question, options),
    answers,
    record.error && element("div", "said wrong", record.error.message),
    record.candidates?.length && matrix(row),
    record.search?.turns.map(turn),
    record.drafts?.map((draft) => reply(row, "Draft", draft)),
    record.verdict && verdict(row, record.verdict));
  return element("article", "panel", row.thumbnail !== null && picture(row), body);
}

function show(change) {
  Object.assign(view, change);
  const sought = byId("find").value.trim().toLowerCase();
  const mentions = (row) => [row.id, row.question, row.prediction, ...row.answers].join("\n").toLowerCase().includes(sought);
  const matching = rows.filter((row) => FILTERS[view.filter](row) && mentions(row));
  const start = view.page * PAGE_SIZE;
  const page = matching.slice(start, start + PAGE_SIZE);
  byId("questions").replaceChildren(...page.map(question));
  byId("position").textContent = page.length ? `${start + 1}–${start + page.length} of ${matching.length}` : "No rows";
  byId("previous").disabled = view.page === 0;
  byId("next").disabled = start + PAGE_SIZE >= matching.length;
  for (const button of byId("filters").children) button.ariaPressed = button.value === view.filter;
}

function turnPage(step) {
  show({ page: view.page + step });
  const top = byId("questions").offsetTop - document.querySelector("nav").offsetHeight;
  scrollTo({ top: Math.min(scrollY, top) });
}

for (const [filter, keeps] of Object.entries(FILTERS)) {
  const button = element("button", "", `${filter} ${rows.filter(keeps).length}`);
  byId("filters").append(Object.assign(button, { value: filter, onclick: () => show({ filter, page: 0 }) }));
}
byId("find").oninput = () => show({ page: 0 });
byId("previous").onclick = () => turnPage(-1);
byId("next").onclick = () => turnPage(1);
show();
