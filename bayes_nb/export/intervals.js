// The intervals of `predict_interval`, from the same random numbers. This follows model/intervals.py.

const ORDERS = [0, 1, 2, 3]; // of the cumulants, less one

function unpackRow(text) {
  const view = new DataView(Uint8Array.from(atob(text), (character) => character.charCodeAt(0)).buffer);
  return listIndices(view.byteLength / 4).map((index) => view.getFloat32(4 * index, true));
}

function unpackUncertainty(packed) {
  const noise = packed.noise.map((tables) => ({
    normal: tables.normal.map(unpackRow),
    quantile: tables.quantile.map(unpackRow),
    shared: tables.shared.map(unpackRow),
    rates: unpackRow(tables.rates[0]),
    rank: tables.rank,
  }));
  return {
    ...packed,
    noise,
    axes: packed.axes?.map(unpackRow),
    skewedQuantiles: packed.skewedQuantiles?.map(unpackRow),
  };
}

// Return the polygamma functions of orders 0 to 3, which are the cumulants of log Gamma(a).
function computePolygammas(a) {
  const r = 1 / a;
  if (a < 30) return addArrays(computePolygammas(a + 1), [-r, r ** 2, -2 * r ** 3, 6 * r ** 4]);
  return [
    Math.log(a) - r / 2 - r ** 2 / 12 + r ** 4 / 120,
    r + r ** 2 / 2 + r ** 3 / 6 - r ** 5 / 30,
    -(r ** 2) - r ** 3 - r ** 4 / 2 + r ** 6 / 6,
    2 * r ** 3 + 3 * r ** 4 + 2 * r ** 5 - r ** 7,
  ];
}

const differentiateLog1p = (slope) => [slope, -(slope ** 2), 2 * slope ** 3, -6 * slope ** 4];

// Return the cumulants of log p(x | θ) in class k. If `updated` is 1, the posterior of θ includes x.
function computeCumulants(density, x, k, updated) {
  if (density === null || Number.isNaN(x)) return [0, 0, 0, 0];
  if (density.family === "poisson") {
    const shape = density.shape[k] + updated * x;
    const rate = density.rate[k] + updated;
    const derivatives = differentiateLog1p(1 / rate);
    const previous = [Math.log(rate), ...derivatives];
    const cumulants = computePolygammas(shape).map(
      (value, n) => x ** (n + 1) * value - shape * derivatives[n] - x * (n + 1) * previous[n],
    );
    return addArrays(cumulants, [-logRising(1, x), 0, 0, 0]);
  }
  const shape = (density.degrees_of_freedom[k] + updated) / 2;
  const v = 1 / (density.mean_strength[k] + updated);
  const shrinkage = 1 - updated * v;
  const squaredDeviation = Math.min((x - density.mean[k]) ** 2, 1e30 * density.squares[k]);
  const total = density.squares[k] + updated * shrinkage * squaredDeviation;
  const before = differentiateLog1p(v);
  const after = differentiateLog1p(v + (squaredDeviation * shrinkage ** 2) / total);
  const differences = [Math.log(Math.PI * total), ...after.map((value, n) => value - before[n])];
  return computePolygammas(shape).map(
    (value, n) =>
      value / 2 ** (n + 1) - before[n] / 2 - shape * differences[n + 1] - ((n + 1) / 2) * differences[n],
  );
}

// Return the normal variable minus a Gamma variable that has these cumulants.
function matchCumulants([mean, second, third, fourth], uncertainty, maxNormalVariance = Infinity) {
  const variance = Math.max(second, 0);
  const negativeThird = Math.max(-third, 0);
  const skewedVariance = fourth > 0 ? 1.5 * negativeThird * (negativeThird / fourth) : 0;
  const normalVariance = clip(variance - skewedVariance, 0, maxNormalVariance);
  const gammaSd = Math.sqrt(variance - normalVariance);
  const skewness = gammaSd ** 3 > 0 ? negativeThird / gammaSd ** 3 : 0;
  const skewIndex = Math.min(
    Math.asinh(skewness) / uncertainty.skewStep,
    uncertainty.skewedQuantiles.length - 1 - 1e-9,
  );
  return { mean, normalSd: Math.sqrt(normalVariance), gammaSd, skewIndex };
}

// Return, for each class, the distributions of its score when it is false and when it is true, and its weight.
function describeConjugateScores(equation, uncertainty, row) {
  const inputs = equation.inputs.map((input) => ({
    ...input,
    density: input.density && { ...input.density, plug_in: false },
  }));
  const { values, logits } = scoreRow({ ...equation, inputs }, row);
  return softmax(logits).map((weight, k) => {
    const [before, after] = [0, 1].map((updated) =>
      addArrays(
        ORDERS.map((n) => uncertainty.priorCumulants[updated][n][k]),
        ...values.map(({ state }, j) => ORDERS.map((n) => uncertainty.cumulants[j][state][updated][n][k])),
        ...values.map(({ x }, j) => computeCumulants(inputs[j].density, x, k, updated)),
      ),
    );
    if (logits[k] === -Infinity) before[0] = -Infinity;
    const sides = [
      matchCumulants(before, uncertainty, Math.max(after[1], 0)),
      matchCumulants(after, uncertainty),
    ];
    return { k, weight, sides, shift: 0, loading: 0 };
  });
}

// The same for a calibration. `shift` leads to the prediction that uses skipped values at the range's edge.
function describeCalibratedScores(equation, uncertainty, row) {
  const { inputs, calibration } = equation;
  const { values, logits, logRatios, generative, features, isKnown, weight } = scoreRow(equation, row);
  const skippedCount = sum(values.map((value) => Number(value.isSkipped)));
  const unseenCount = skippedCount + sum(values.map(({ state }, j) => uncertainty.unseenCounts[j][state]));
  const clippedRow = row.map((value, j) =>
    value && "number" in value && inputs[j].edges
      ? { number: clip(value.number, ...inputs[j].edges) }
      : value,
  );
  const atEdge = skippedCount ? scoreRow(equation, clippedRow).logits : logits;
  const shifts = addArrays(logSoftmax(atEdge), scaleArray(logSoftmax(logits), -1));
  const whitened = [isKnown, ...features].map((value, f) => value * uncertainty.priorSd[f]);
  const projections = uncertainty.axes.map((axis) => dot(axis, whitened) ** 2);
  const totalScores = addArrays(...generative);
  return logits.map((mean, k) => {
    const termVariances = inputs.map(({ density, inclusion }, j) => {
      const parameterVariance = computeCumulants(density, values[j].x, k, 1)[1];
      const ratio = logRatios[j][k] - sum(logRatios[j]) / logits.length;
      const variance =
        Math.min(parameterVariance, calibration.log_ratio_limits[0] ** 2) + (1 - inclusion) * ratio ** 2;
      return uncertainty.variances[j][values[j].state][k] + inclusion * variance;
    });
    const reduction = dot(
      projections,
      uncertainty.reductions.map((reductions) => reductions[k]),
    );
    const variance =
      uncertainty.generativeScale *
        sum(termVariances) *
        ((1 - weight) * calibration.temperature ** 2 + weight) +
      Math.max(dot(whitened, whitened) - reduction, 0) +
      (isKnown ? uncertainty.undetectedVariance : uncertainty.priorCumulants[0][1][k]) +
      uncertainty.unseenVariance * unseenCount;
    const side = { mean, normalSd: Math.sqrt(Math.max(variance, 0)), gammaSd: 0 };
    const loading = totalScores[k] * uncertainty.temperatureSd * (1 - weight);
    return { k, weight: Number(k === 0), sides: [side, side], shift: shifts[k] || 0, loading };
  });
}

// Return the draws (classes, draws) of the first `count` of `classes`. `sharedCount` is that of the top classes.
function drawScores(classes, count, sharedCount, noise, skewedQuantiles) {
  const drawCount = noise.normal[0].length;
  const loadings = classes.map(({ loading }) => loading - classes[0].loading);
  // The temperature is one shared error, so the Cholesky factor has one nonzero column, at `pivot`.
  const pivot = loadings.slice(0, sharedCount).findIndex((loading) => loading ** 2 > 1e-12);
  let cumulative = 0;
  return classes.slice(0, count).map(({ weight, sides, shift }, position) => {
    const start = Math.ceil(cumulative * drawCount - 0.5);
    cumulative += weight;
    const stop = Math.ceil(cumulative * drawCount - 0.5);
    return listIndices(drawCount).map((d) => {
      const { mean, normalSd, gammaSd, skewIndex } = sides[Number(d >= start && d < stop)];
      const sd = pivot < 0 ? Math.hypot(normalSd, loadings[position]) : normalSd;
      let score = mean + sd * noise.normal[position][d] + shift * noise.shared[0][d];
      if (pivot > 0) score += loadings[position] * Math.sign(loadings[pivot]) * noise.shared[pivot][d];
      if (gammaSd > 0) {
        const index = Math.floor(skewIndex);
        const [lower, upper] = [index, index + 1].map((i) => skewedQuantiles[i][noise.quantile[position][d]]);
        score += gammaSd * (lower + (skewIndex - index) * (upper - lower));
      }
      return score;
    });
  });
}

// Return the interval of each row of `draws`. `priors` has the population's prior, and any training prior.
function computeQuantiles(draws, [prior, trainingPrior], noise) {
  const logProba = draws[0].map((_, d) =>
    convertLogits(
      draws.map((scores) => scores[d]),
      prior,
      trainingPrior,
      noise.rates[d],
    ),
  );
  return draws.map((_, position) => {
    const sorted = Float64Array.from(logProba, (logs) => Math.exp(logs[position])).sort();
    return [sorted[noise.rank], sorted.at(-1 - noise.rank)];
  });
}

// Return [lower, upper] for each class. With two sets of noise, only the top classes get all the draws.
function computeIntervals(equation, uncertainty, row) {
  const classes = (equation.calibration ? describeCalibratedScores : describeConjugateScores)(
    equation,
    uncertainty,
    row,
  );
  const [fine, coarse] = uncertainty.noise;
  const count = coarse ? fine.normal.length - 1 : classes.length;
  if (coarse) {
    const getEnvelope = ({ sides }, key) => Math.max(sides[0][key], sides[1][key]);
    const getUpperScore = (c) =>
      getEnvelope(c, "mean") + 2 * getEnvelope(c, "normalSd") + Math.min(getEnvelope(c, "gammaSd"), 1);
    classes.sort((first, second) => getUpperScore(second) - getUpperScore(first));
  }
  const classPriors = [equation.class_prior, equation.calibration?.training_prior].filter(Boolean);
  let priors = classPriors.map((prior) => classes.map(({ k }) => prior[k]));
  const topDraws = drawScores(classes, count, count, fine, uncertainty.skewedQuantiles);
  let otherBounds = [];
  if (coarse) {
    const draws = drawScores(classes, classes.length, count, coarse, uncertainty.skewedQuantiles);
    const remainders = draws[0].map((_, d) => logSumExp(draws.slice(count).map((scores) => scores[d])));
    topDraws.push(
      topDraws[0].map((_, d) => remainders[Math.floor((d * remainders.length) / topDraws[0].length)]),
    );
    otherBounds = computeQuantiles(draws, priors, coarse).slice(count);
    priors = priors.map((prior) => [...prior.slice(0, count), sum(prior.slice(count))]);
  }
  const bounds = [...computeQuantiles(topDraws, priors, fine).slice(0, count), ...otherBounds];
  return equation.classes.map((_, k) => bounds[classes.findIndex((entry) => entry.k === k)]);
}
