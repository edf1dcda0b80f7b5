"""An estimator's class proportions in a batch of rows, or in its subgroups."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bayes_nb.analysis.out_of_sample import compute_out_of_sample_proba
from bayes_nb.analysis.prevalence import compute_unit_weights, estimate_batch
from bayes_nb.analysis.subgroups import are_ordered, check_size, estimate_subgroups, read_series
from bayes_nb.data.dataset import Dataset, argsort_classes, as_dataset, merge_classes, require_same_order
from bayes_nb.escaping import escape_text
from bayes_nb.estimators.core import EstimatorCore, get_subgroup_values
from bayes_nb.model.uncertainty import check_proportion

if TYPE_CHECKING:
    import pandas as pd

_RESERVED_NAMES = None, "", "class", "share", "lower", "upper", "difference"


class PrevalenceMixin(EstimatorCore):
    def estimate_prevalence(
        self,
        X: Any,
        prob: float = 0.9,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        y: Any = None,
        by: Any = None,
        against: Any = None,
    ) -> "pd.DataFrame":
        """Estimate each class's proportion of these rows, or of each of their subgroups.

        With `y`, the labelled rows are counted, and they correct the model's probabilities of the others.
        They must be a random sample of each subgroup. They may be training rows, which are scored out of
        sample. The estimand is the proportion among the rows of `X`, so a fully labelled subgroup is exact.

        Without `y`, it assumes label shift: only the proportions differ from those of training. If the rows
        plainly contradict that, it warns and gives the mean probability, with an interval that spans both
        estimates. For an uncalibrated model, call `conformalize` first to get a narrower interval.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            All the rows, with and without labels.
        prob : float, default=0.9
            The mass of each interval.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row in the proportions, whether it is labelled or not; see `weight_type`.
        groups : array-like of shape (n_rows,), optional
            A group label for each row, where rows of one group are alike, such as one author's.
        y : array-like of shape (n_rows,), optional
            The class of each row of a random sample, and None, NaN or blank for the others.
        by : array-like of shape (n_rows,) or column name, optional
            The subgroup of each row. Numbers, times, ordered categories and strings that start with a year
            are ordered: with `y`, adjacent subgroups inform each other if the labels show a trend.
        against : hashable, optional
            The subgroup to compare each with. It needs `y` and `by`.

        Returns
        -------
        DataFrame with a row for each class, or for each subgroup and class
            The estimate `share`, and the `lower` and `upper` end of its credible interval. With `against`,
            also the `difference` from that subgroup, `difference_lower` and `difference_upper`.
            `attrs["method"]` is "labelled_sample", "label_shift" or "mean_probability", and
            `attrs["failed_check"]` is None, or the reason for the last. With `y`, `attrs["scoring"]` is
            "held_out", "cross_validation", or "refit" if a model of the labelled rows replaced this one.

        References
        ----------
        Saerens, Latinne and Decaestecker (2002). Adjusting the outputs of a classifier to new a priori
        probabilities. Neural Computation.

        Bella, Ferri, Hernández-Orallo and Ramírez-Quintana (2010). Quantification via probability
        estimators. ICDM.

        Examples
        --------
        A test is positive in 90 of 100 ill people and 10 of 100 well ones, and then in 30 of 100 others:

        >>> import bayes_nb as bnb
        >>> tests, states = [[1], [0], [1], [0]], ["ill", "ill", "well", "well"]
        >>> model = bnb.BernoulliNB().fit(tests, states, sample_weight=[90, 10, 10, 90])
        >>> model.estimate_prevalence([[1]] * 30 + [[0]] * 70).round(1)
               share  lower  upper
        class
        ill      0.2    0.2    0.3
        well     0.8    0.7    0.8
        """
        import pandas as pd

        check_proportion(prob, "prob")
        if against is not None and (y is None or by is None):
            raise ValueError("against compares subgroups from a sample of labels, so it needs y and by.")
        table = self._select_columns(X)
        by = get_subgroup_values(X, by)
        require_same_order(table.index, y=y, by=by)
        corpus = as_dataset(table, np.zeros(len(table), dtype=int), sample_weight, groups)
        has_weight = corpus.weights > 0
        corpus = corpus.drop_zero_weights()
        subgroups = pd.Index([0])
        if by is not None:
            values = read_series(by, "by", len(table))
            if (is_missing := values.isna() & has_weight).any():
                raise ValueError(
                    f"by is missing in {is_missing.sum()} row(s), first in row {is_missing.argmax()}."
                )
            codes, subgroups = values[has_weight].factorize(sort=True)
            subgroups = subgroups.rename("subgroup" if values.name in _RESERVED_NAMES else values.name)
            corpus = replace(corpus, classes=np.arange(len(subgroups)), labels=codes)
        check_size(len(subgroups), 1)
        reference = None if against is None else _find_subgroup(subgroups, against)
        # A corpus is expected to exceed the range of its labelled sample, so that needs no warning.
        prepare_rows = self._prepare_rows if y is None else self._apply_schema
        rows = replace(corpus, table=prepare_rows(corpus.table))
        rows = self.fit_.statistics.transforms.add_groups(rows)

        attrs: dict[str, Any] = {"prob": prob, "method": "label_shift", "failed_check": None}
        classes = self.classes_
        if y is None:
            summary, failure = self._estimate_without_labels(rows, None if by is None else subgroups, prob)
            if failure is not None:
                attrs.update(method="mean_probability", failed_check=failure)
                warnings.warn(
                    f"More than the class shares has moved: {escape_text(failure)}. The estimate is the mean "
                    "probability. For a better one, label a random sample of the rows and pass y=.",
                    stacklevel=2,
                )
        else:
            labelled, sample = self._read_sample(corpus, read_series(y, "y", len(table))[has_weight])
            classes = sample.classes
            check_size(len(subgroups), len(classes))
            proba, scoring = compute_out_of_sample_proba(self.fit_, corpus.table, labelled, sample)
            attrs.update(method="labelled_sample", scoring=scoring)
            labels = np.full(len(rows), -1)
            labels[labelled] = sample.labels
            cells, cell_indices = np.unique(rows.labels * (len(classes) + 1) + labels, return_inverse=True)
            units = compute_unit_weights(self.fit_, replace(rows, classes=cells, labels=cell_indices))
            summary, draws = estimate_subgroups(
                proba, rows, units, labels, are_ordered(subgroups), prob, self._get_seed(None)
            )

        columns = dict(zip(["share", "lower", "upper"], summary, strict=True))
        if reference is not None:
            columns["difference"] = summary[0] - summary[0, reference]
            columns["difference_lower"], columns["difference_upper"] = np.quantile(
                draws - draws[:, [reference]], [(1 - prob) / 2, (1 + prob) / 2], axis=0
            )
        declared_order = self.fit_.statistics.declared_order
        order = argsort_classes(classes, declared_order)
        index = pd.Index(classes[order], name="class", tupleize_cols=False)
        if by is not None:
            index = pd.MultiIndex.from_product([subgroups, index])
        result = pd.DataFrame({name: column[..., order].ravel() for name, column in columns.items()}, index)
        result.attrs.update(attrs, is_ordered=declared_order is not None)
        return result

    def _read_sample(self, corpus: Dataset, y: "pd.Series") -> tuple[np.ndarray, Dataset]:
        """Return the indices of the labelled rows, and those rows with the model's classes and their own."""
        blanks = [label for label in y.dropna().unique() if isinstance(label, str) and not label.strip()]
        labelled = np.flatnonzero(y.notna() & ~y.isin(blanks))
        if not len(labelled):
            raise ValueError("y is missing in every row. Label a random sample of the rows, or omit y.")
        rows = corpus[labelled]
        sample = replace(as_dataset(rows.table, y.iloc[labelled]), weights=rows.weights, groups=rows.groups)
        known = set(self.classes_.tolist())
        is_new = np.array([label not in known for label in sample.classes.tolist()])
        if is_new[sample.labels].mean() > 0.5:
            raise ValueError(
                f"Most values of y, such as {sample.classes[is_new].tolist()[0]!r}, are not in the model's "
                f"classes {self.classes_.tolist()}. Mark a row without a label by None or NaN."
            )
        return labelled, sample.reindex_classes(merge_classes(self.classes_, sample.classes))

    def _estimate_without_labels(
        self, rows: Dataset, subgroups: "pd.Index | None", prob: float
    ) -> tuple[np.ndarray, str | None]:
        """Return (3, subgroups, classes), by one method for all subgroups, and the first failed check."""
        units = compute_unit_weights(self.fit_, rows)
        estimates = []
        failure = None
        for index in rows.classes.tolist():
            members = slice(None) if subgroups is None else np.flatnonzero(rows.labels == index)
            batch = rows[members]
            batch = replace(batch, classes=rows.classes[:1], labels=batch.labels - index)
            estimates.append(estimate := estimate_batch(self.fit_, batch, units[members], prob))
            if estimate.failure and not failure:
                failure = (
                    "" if subgroups is None else f"in subgroup {subgroups[index]}, "
                ) + estimate.failure
        summaries = [estimate.mean_probability if failure else estimate.label_shift for estimate in estimates]
        return np.stack(summaries, axis=1), failure


def _find_subgroup(subgroups: "pd.Index", against: Any) -> int:
    """Return the index of the subgroup that equals `against`, or else that has its text."""
    for values, key in (subgroups.tolist(), against), (subgroups.astype(str).tolist(), str(against)):
        if key in values:
            return values.index(key)
    raise ValueError(f"against={against!r} is not a value of by, which has {subgroups[:20].tolist()}.")
