"""The encoding of a column of free text as counts of its tokens."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayes_nb import text
from bayes_nb.data import columns
from bayes_nb.data.encoding import Encoding, FeatureIndices, NameGetter
from bayes_nb.data.table import Table
from bayes_nb.families.multinomial import MULTINOMIAL
from bayes_nb.families.statistics import Layout
from bayes_nb.numerics.dirichlet import WHOLE_AXIS
from bayes_nb.numerics.rows import SparseRows
from bayes_nb.text.normalization import UNIFIED


def _read_texts(table: Table, column_index: int) -> np.ndarray:
    column = columns.factorize_column(table.get_column(column_index))
    if not isinstance(table.get_column(column_index), columns.CodedColumn) and len(column.levels):
        raise TypeError(
            f"Column {table.get_column_name(column_index)!r} must hold texts, but holds {column.levels[0]!r}."
        )
    return column.to_objects()


@dataclass(frozen=True, eq=False)
class Words(Encoding):
    """Every token seen in training, however rare. An unseen token is counted after the last feature."""

    tokenizer: Any
    vocabulary: text.Vocabulary
    extra_views: tuple[Encoding, ...] = field(default=(), kw_only=True)  # learned from unlabelled texts

    support = "word counts"
    name = "text"
    is_text = True

    @classmethod
    def from_table(cls, table: Table, column_index: int, tokenizer: Any, cleaned: int = UNIFIED) -> Self:
        vocabulary, counts = text.fit_vocabulary(tokenizer, _read_texts(table, column_index), cleaned)
        words = cls(MULTINOMIAL, np.array([column_index]), tokenizer, vocabulary)
        table.encoded[words] = SparseRows(*counts)
        return words

    @cached_property
    def layout(self) -> Layout:
        min_count = getattr(self.tokenizer, "min_count", 1)
        learned = min_count > 1 or not text.has_fixed_vocabulary(self.tokenizer)
        return Layout(len(self.vocabulary), WHOLE_AXIS, learned, min_count)

    @property
    def token_types(self) -> list[int]:
        """The types of token that the tokenizer can produce, as indices into `text.TOKEN_TYPE_NAMES`."""
        return text.list_token_types(self.tokenizer) if isinstance(self.tokenizer, text.Tokenizer) else [0]

    def encode(self, table: Table) -> SparseRows:
        if self not in table.encoded:
            counts = text.encode_texts(self.tokenizer, self.vocabulary, _read_texts(table, self.columns[0]))
            table.encoded[self] = SparseRows(*counts)
        return table.encoded[self]

    def merge_features(self, other: Self) -> tuple[Self, FeatureIndices, FeatureIndices]:
        vocabulary, indices = self.vocabulary.merge_tokens(other.vocabulary)
        merged = replace(self, vocabulary=vocabulary, extra_views=self.extra_views or other.extra_views)
        return merged, np.arange(len(self.vocabulary)), indices

    def select_used_features(self, statistics: Any) -> tuple[Encoding, Any]:
        """Drop the tokens that are rarer than the tokenizer's `min_count`."""
        return (self, statistics) if self.layout.min_count == 1 else self._select_frequent(statistics, None)

    def split_parts(self, statistics: Any) -> list[tuple[str, Encoding, Any]]:
        """Return a part for each type of token, such as words and word pairs."""
        return [
            (text.TOKEN_TYPE_NAMES[kind], *self._select_frequent(statistics, kind))
            for kind in self.token_types
        ]

    def _select_frequent(self, statistics: Any, kind: int | None) -> tuple[Encoding, Any]:
        subset = WordSubset.from_counts(self, statistics.counts.sum(axis=0), kind)
        return subset, statistics.select_features(subset.kept)

    def sort_features(self, statistics: Any) -> tuple[Encoding, Any]:
        """Sort the tokens, as their order of first appearance would disclose the first texts."""
        if text.has_fixed_vocabulary(self.tokenizer):  # they keep the user's order
            return self, statistics
        vocabulary, order = self.vocabulary.sort_tokens()
        return replace(self, vocabulary=vocabulary), statistics.select_features(order)

    def decode(self, rows: Any, rng: np.random.Generator) -> np.ndarray:
        tokens = self.get_feature_levels()
        bags = (rows[index : index + 1] for index in range(len(rows)))
        words = (np.repeat(tokens[bag.indices], bag.values.astype(int)) for bag in bags)
        return columns.to_object_array([" ".join(rng.permutation(document)) for document in words])[:, None]

    def get_feature_levels(self) -> np.ndarray:
        return self.vocabulary.tokens

    def get_feature_labels(self, get_name: NameGetter) -> list[Hashable]:
        """Return the words alone if the text has no column name."""
        return (
            super().get_feature_labels(get_name)
            if get_name(self.columns[0]) is not None
            else self.get_feature_levels().tolist()
        )


@dataclass(frozen=True, eq=False)
class WordSubset(Words):
    """The `kept` features of a `source`. Tokens of its `kind` that are not kept count as unseen."""

    source: Words
    kept: np.ndarray
    kind: int | None

    @classmethod
    def from_counts(cls, source: Words, counts: np.ndarray, kind: int | None = None) -> Self:
        """Select the tokens whose `counts` are high enough, of one `kind` or of all."""
        layout = source.layout
        is_kept = counts >= layout.min_count if layout.min_count > 1 else (counts > 0) | (not layout.learned)
        if kind is not None:
            is_kept &= source.vocabulary.token_types == kind
        kept = np.flatnonzero(is_kept)
        return cls(source.family, source.columns, source.tokenizer, source.vocabulary, source, kept, kind)

    @cached_property
    def layout(self) -> Layout:
        return replace(self.source.layout, size=len(self.kept))

    @property
    def source_indices(self) -> np.ndarray:
        return self.kept

    @cached_property
    def _new_indices(self) -> np.ndarray:
        kinds = np.append(self.vocabulary.token_types, np.arange(text.TOKEN_TYPE_COUNT, dtype=np.uint8))
        indices = np.full(len(kinds), len(self.kept), dtype=np.int32)
        if self.kind is not None:
            indices[kinds != self.kind] = -1
        indices[self.kept] = np.arange(len(self.kept))
        return indices

    def encode(self, table: Table) -> SparseRows:
        return self.source.encode(table).remap_columns(self._new_indices)

    def get_feature_levels(self) -> np.ndarray:
        return self.vocabulary.tokens[self.kept]
