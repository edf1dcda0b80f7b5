// Evaluates the equation of docs/publishing.md. A row has, for each input, null or {level} or {number}.

const sum = (values) => values.reduce((total, value) => total + value, 0);
const dot = (left, right) => sum(left.map((value, index) => value * right[index]));
const clip = (value, low, high) => Math.min(Math.max(value, low), high);
const listIndices = (count) => Array.from({ length: count }, (_, index) => index);
const addArrays = (...arrays) => arrays[0].map((_, index) => sum(arrays.map((array) => array[index])));
const scaleArray = (values, factor) => values.map((value) => value * factor);
const isOutside = (value, bounds) => bounds !== null && (value < bounds[0] || value > bounds[1]);

function logSumExp(values) {
  const maximum = Math.max(...values);
  return maximum === -Infinity ? maximum : maximum + Math.log(sum(values.map((v) => Math.exp(v - maximum))));
}

function logSoftmax(scores) {
  const maximum = Math.max(...scores);
  const shifted = scores.map((score) => score - maximum);
  const total = logSumExp(shifted);
  return shifted.map((score) => score - total);
}

const softmax = (scores) => logSoftmax(scores).map(Math.exp);

// Return log Γ(a + x) - log Γ(a), by Stirling's series, which loses no precision at large a.
function logRising(a, x) {
  if (a < 16) return logRising(a + 1, x) - Math.log1p(x / a);
  const series = (z) => 1 / (12 * z) - 1 / (360 * z ** 3) + 1 / (1260 * z ** 5);
  return (a - 0.5) * Math.log1p(x / a) + x * (Math.log(a + x) - 1) + series(a + x) - series(a);
}

// Return the log density of x in each class. It is zero if `density` is null or x is NaN.
function computeLogDensities(density, x, classCount) {
  return listIndices(classCount).map((k) => {
    if (density === null || Number.isNaN(x)) return 0;
    if (density.family === "poisson") {
      const shape = density.shape[k];
      const rate = density.rate[k];
      if (density.plug_in) return x * Math.log(shape / rate) - shape / rate - logRising(1, x);
      return logRising(shape, x) - logRising(1, x) - shape * Math.log1p(1 / rate) - x * Math.log1p(rate);
    }
    const dof = density.degrees_of_freedom[k];
    const width = density.squares[k] * (density.plug_in ? 2 / dof : 1 + 1 / density.mean_strength[k]);
    const distance = Math.min((x - density.mean[k]) ** 2 / width, 1e200);
    const kernel = density.plug_in
      ? -distance
      : logRising(dof / 2, 0.5) - ((dof + 1) / 2) * Math.log1p(distance);
    return kernel - Math.log(Math.PI * width) / 2;
  });
}

// Return the `state` of a value; its `raw` and `clipped` number; and `x`, the argument of the densities.
function readValue(input, value) {
  const missingState = input.levels.length;
  const absent = { raw: NaN, clipped: NaN, x: NaN, isSkipped: false };
  if (value === null) return { ...absent, state: missingState };
  if ("level" in value) return { ...absent, state: value.level < 0 ? missingState + 1 : value.level };
  if (isOutside(value.number, input.limits)) return { ...absent, state: missingState + 1, isSkipped: true };
  const clipped = input.edges ? clip(value.number, ...input.edges) : value.number;
  const x = input.log_scale ? Math.log(Math.abs(clipped) || NaN) : clipped;
  const state = missingState + 3 + Math.sign(clipped - input.threshold);
  return { state, raw: value.number, clipped, x, isSkipped: false };
}

function computeFeature(feature, value) {
  if (feature.table) return feature.table[value.state];
  const x = feature.period
    ? Math.sin((2 * Math.PI * value.raw) / feature.period + feature.phase)
    : value.clipped;
  if (Number.isNaN(x)) return 0;
  const { knots, heights } = feature;
  const right = knots.findIndex((knot) => knot > x);
  if (right <= 0) return heights.at(right);
  const fraction = (x - knots[right - 1]) / (knots[right] - knots[right - 1]);
  return heights[right - 1] + fraction * (heights[right] - heights[right - 1]);
}

// Return the `logits` of a row, each input's additive `terms`, and the parts that intervals need.
function scoreRow(equation, row) {
  const { inputs, calibration } = equation;
  const classCount = equation.classes.length;
  const values = inputs.map((input, j) => readValue(input, row[j]));
  const logDensities = inputs.map((input, j) => computeLogDensities(input.density, values[j].x, classCount));
  const levelScores = inputs.map((input, j) => input.scores[values[j].state]);
  if (calibration === null) {
    const baseline = equation.class_prior.map(Math.log);
    const terms = levelScores.map((scores, j) => addArrays(scores, logDensities[j]));
    return { values, baseline, terms, logits: addArrays(baseline, ...terms) };
  }
  const logRatios = inputs.map((input, j) => {
    const [pooled] = computeLogDensities(input.pooled_density, values[j].x, 1);
    return logDensities[j].map((logDensity) => clip(logDensity - pooled, ...calibration.log_ratio_limits));
  });
  const generative = inputs.map((input, j) =>
    logRatios[j].map((ratio, k) => levelScores[j][k] + Math.log1p(input.inclusion * Math.expm1(ratio))),
  );
  const isAbsent = inputs.map((input, j) => Number(input.is_absent[values[j].state]));
  const isKnown = Number(isAbsent.includes(0));
  const missingCount = sum(inputs.map((input, j) => Number(input.is_missing[values[j].state])));
  const features = calibration.features.map((feature) =>
    feature.is_indicator && missingCount > calibration.max_missing_count
      ? 0
      : computeFeature(feature, values[feature.input]),
  );
  features.push(...calibration.products.map(([first, second]) => features[first] * features[second]));
  const logPrior = calibration.training_prior.map(Math.log);
  const baseline = addArrays(logPrior, scaleArray(calibration.offsets, isKnown));
  const terms = generative.map((scores) => scaleArray(scores, calibration.temperature));
  let interactions = logPrior.map(() => 0);
  let mixturePrior = logPrior;
  features.forEach((value, f) => {
    const term = scaleArray(calibration.coefficients[f], value);
    const feature = calibration.features[f];
    if (feature) terms[feature.input] = addArrays(terms[feature.input], term);
    else interactions = addArrays(interactions, term);
    if (feature?.is_indicator) mixturePrior = addArrays(mixturePrior, term);
  });
  let logits = addArrays(baseline, interactions, ...terms);
  const weight = computeMixtureWeight(calibration.subclasses, isAbsent);
  if (weight > 0) {
    const mixture = softmax(addArrays(mixturePrior, scoreSubclasses(equation, values)));
    logits = logSoftmax(logits).map((log, k) =>
      logSumExp([Math.log1p(-weight) + log, Math.log(weight * mixture[k])]),
    );
  }
  return { values, baseline, terms, interactions, logits, logRatios, generative, features, isKnown, weight };
}

function computeMixtureWeight(subclasses, isAbsent) {
  if (subclasses === null) return 0;
  const variance = dot(isAbsent, subclasses.variances);
  return 1 - Math.max(1 - variance / subclasses.total_variance, 0) / Math.sqrt(1 + (Math.PI / 8) * variance);
}

// Return each class's log likelihood of the present values, up to a constant.
function scoreSubclasses(equation, values) {
  const { parents, proportions } = equation.calibration.subclasses;
  const terms = equation.inputs.map((input, j) =>
    addArrays(
      input.subclass_scores[values[j].state],
      scaleArray(computeLogDensities(input.subclass_density, values[j].x, parents.length), input.inclusion),
    ),
  );
  const proba = softmax(addArrays(proportions.map(Math.log), ...terms));
  return equation.classes.map((_, k) => Math.log(sum(proba.filter((_, s) => parents[s] === k)) + 1e-300));
}

// Return the population's log probabilities. Without a `trainingPrior` there is no calibration.
function convertLogits(logits, prior, trainingPrior, noiseRate) {
  if (!trainingPrior) return logSoftmax(logits);
  const odds = softmax(logits).map(
    (p, k) => prior[k] * (((1 - noiseRate) * p) / trainingPrior[k] + noiseRate),
  );
  return logSoftmax(odds.map(Math.log));
}

function computeLogProbabilities({ class_prior, calibration }, logits) {
  return convertLogits(logits, class_prior, calibration?.training_prior, calibration?.noise_rate);
}
