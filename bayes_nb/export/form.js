// The form and its results. Users' text enters the document only as text nodes.

const MILLISECONDS_PER_DAY = 86400000;
const MAX_EVENT_COUNT = 1e18;
const UNIT_HINTS = new Map([
  ["%", "Enter 50% as 0.5."],
  ["UTC", "Enter the time in UTC."],
]);
const LOG_ODDS_FORMAT = new Intl.NumberFormat("en", {
  minimumFractionDigits: 2,
  maximumFractionDigits: 2,
  signDisplay: "exceptZero",
});
const {
  equation,
  uncertainty: packedUncertainty,
  prob,
  classNames,
  fields,
} = JSON.parse(document.getElementById("model").textContent);
const uncertainty = unpackUncertainty(packedUncertainty);
const form = document.getElementById("inputs");
const intervalName = `${Number((100 * prob).toPrecision(12))}% interval`;

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const isCategory = (input) => input.type === "category" || input.type === "boolean";
const hasTimeOfDay = (j) =>
  fields[j].unit === "UTC" ||
  equation.calibration?.features.some((feature) => feature.input === j && feature.period <= 1);
const formatDate = (days) => new Date(days * MILLISECONDS_PER_DAY).toISOString().split("T")[0];
const formatLogOdds = (value) => (Number.isNaN(value) ? "undefined" : LOG_ODDS_FORMAT.format(value));

function formatPercent(proba) {
  if (proba < 0.001) return "<0.1%";
  return proba > 0.999 ? ">99.9%" : `${(100 * proba).toFixed(1)}%`;
}

function formatHint(input, field) {
  const hints = [];
  if (input.range) {
    const [low, high] = input.range.map(input.type === "date" ? formatDate : String);
    hints.push(`${input.edges ? "Training" : "Typical"} range: ${low} to ${high}.`);
  }
  if (field.unit) hints.push(UNIT_HINTS.get(field.unit) ?? `Unit: ${field.unit}.`);
  if (input.type === "binarized") hints.push(`A value above ${input.threshold} counts as present.`);
  if (!isCategory(input) && input.levels.length)
    hints.push(`Also accepted, as codes: ${field.levelNames.join(", ")}.`);
  return hints.join(" ");
}

function createControl(input, field, j) {
  if (isCategory(input)) {
    const options = field.levelNames.map((name, level) => new Option(name, level));
    if (input.type === "category") options.push(new Option("Other (not listed)", -1));
    return createElement("select", {}, new Option("Unknown", ""), ...options);
  }
  if (input.type === "date")
    return createElement("input", { type: hasTimeOfDay(j) ? "datetime-local" : "date" });
  const hasTextLevel = input.levels.some((level) => typeof level === "string");
  return createElement("input", {
    type: hasTextLevel ? "text" : "number",
    step: "any",
    placeholder: "Unknown",
  });
}

// Return the control's entry of a row, with an `error` if it is invalid or a `warning` if it is out of range.
function readControl(input, control) {
  const text = control.value.trim();
  const error =
    input.type === "date"
      ? "Enter a complete date, or clear the field."
      : "Enter a number, or clear the field.";
  if (control.validity.badInput) return { error };
  if (text === "") return { value: null };
  if (isCategory(input)) return { value: { level: Number(text) } };
  const number = input.type === "date" ? control.valueAsNumber / MILLISECONDS_PER_DAY : Number(text);
  const level = input.levels.findIndex((sentinel) => sentinel === text || sentinel === number);
  if (level >= 0) return { value: { level } };
  if (!Number.isFinite(number)) return { error };
  if (input.type === "count" && isOutside(number, [0, MAX_EVENT_COUNT]))
    return { error: "A count must be from 0 to 1e18." };
  const value = { number };
  if (isOutside(number, input.limits))
    return { value, warning: "Far outside the training range, so it is ignored. Check the unit." };
  if (!isOutside(number, input.range)) return { value };
  if (input.edges) return { value, warning: "Outside the training range, so the nearest end is used." };
  return { value, warning: "Outside the typical range: the model extrapolates." };
}

// Return a number as formatted text, with its full precision in the `value` attribute.
const createNumber = (className, value, format) => createElement("data", { className, value }, format(value));

function createBar(start, stop, marker) {
  const bar = createElement(
    "div",
    { className: "bar", ariaHidden: "true" },
    createElement("span"),
    createElement("i"),
  );
  bar.firstChild.style.left = `${100 * Math.min(start, stop)}%`;
  bar.firstChild.style.width = `${100 * Math.abs(stop - start)}%`;
  bar.lastChild.style.left = `${100 * marker}%`;
  return bar;
}

function createRow(name, ...cells) {
  return createElement(
    "tr",
    {},
    createElement("th", { scope: "row" }, name),
    ...cells.map((cell) => createElement("td", {}, ...cell)),
  );
}

function showProbabilities(proba, bounds) {
  const rows = equation.class_order.map((k) =>
    createRow(
      classNames[k],
      [createNumber("probability", proba[k], formatPercent)],
      [
        createNumber("lower", bounds[k][0], formatPercent),
        " to ",
        createNumber("upper", bounds[k][1], formatPercent),
        createBar(...bounds[k], proba[k]),
      ],
    ),
  );
  document.getElementById("probabilities").replaceChildren(...rows);
}

function showContributions(scored, logProba, of, against) {
  const compare = (scores) => scores[of] - scores[against];
  const { class_prior, calibration } = equation;
  const priorShift = calibration
    ? compare(class_prior.map((p, k) => Math.log(p / calibration.training_prior[k])))
    : 0;
  const entries = [
    ["Baseline", compare(scored.baseline) + priorShift],
    ...fields.map((field, j) => [field.label, compare(scored.terms[j])]),
  ];
  if (calibration?.products.length) entries.push(["Interactions", compare(scored.interactions)]);
  const remainder = compare(logProba) - sum(entries.map(([, value]) => value));
  if (calibration) entries.push(["Correction", remainder]);
  entries.push(["Total", compare(logProba)]);
  const limit = Math.max(1, ...entries.map(([, value]) => Math.abs(value)).filter(Number.isFinite));
  const rows = entries.map(([name, value]) =>
    createRow(
      name,
      [createNumber("contribution", value, formatLogOdds)],
      [createBar(0.5, clip(0.5 + value / limit / 2, 0, 1), 0.5)],
    ),
  );
  document.getElementById("contributions").replaceChildren(...rows);
  document.getElementById("comparison").textContent =
    `Log odds of “${classNames[of]}” against “${classNames[against]}”. A positive number favours “${classNames[of]}”.` +
    (calibration ? " The correction allows for unknown inputs, and for the limit on certainty." : "");
}

function updateResults() {
  const entries = controls.map((control, j) => readControl(equation.inputs[j], control));
  entries.forEach(({ error, warning }, j) => {
    controls[j].ariaInvalid = String(Boolean(error));
    document.getElementById(`message-${j}`).textContent = error ?? warning ?? "";
  });
  const summary = document.getElementById("summary");
  const invalidIndex = entries.findIndex((entry) => entry.error);
  document.getElementById("results").hidden = invalidIndex >= 0;
  if (invalidIndex >= 0) {
    summary.textContent = `No result. ${fields[invalidIndex].label}: ${entries[invalidIndex].error}`;
    return;
  }
  const row = entries.map((entry) => entry.value);
  const scored = scoreRow(equation, row);
  const logProba = computeLogProbabilities(equation, scored.logits);
  const proba = logProba.map(Math.exp);
  const bounds = computeIntervals(equation, uncertainty, row);
  // Of two classes the second is shown, and of more the two most probable, as in `explain`.
  const order = [...equation.class_order];
  const [of, against] =
    order.length === 2 ? order.reverse() : order.sort((first, second) => logProba[second] - logProba[first]);
  showProbabilities(proba, bounds);
  showContributions(scored, logProba, of, against);
  const warning = entries.some((entry) => entry.warning) ? " An input is out of range." : "";
  summary.replaceChildren(
    createElement("b", {}, `Probability of “${classNames[of]}”: ${formatPercent(proba[of])}`),
    ` (${intervalName}: ${bounds[of].map(formatPercent).join(" to ")}).${warning}`,
  );
}

const controls = equation.inputs.map((input, j) => {
  const control = Object.assign(createControl(input, fields[j], j), { id: `input-${j}` });
  control.setAttribute("aria-describedby", `hint-${j} message-${j}`);
  const label = createElement("label", { htmlFor: control.id }, fields[j].label);
  const hint = createElement("small", { id: `hint-${j}` }, formatHint(input, fields[j]));
  const message = createElement("small", { id: `message-${j}`, className: "message" });
  document.getElementById("fields").append(createElement("div", {}, label, control, hint, message));
  return control;
});
document.getElementById("interval-name").textContent = intervalName;
form.addEventListener("input", updateResults);
form.addEventListener("change", updateResults);
form.addEventListener("focusout", updateResults); // an incomplete date causes no other event
form.addEventListener("submit", (event) => event.preventDefault());
document.getElementById("clear").addEventListener("click", () => {
  form.reset();
  updateResults();
});
updateResults();
