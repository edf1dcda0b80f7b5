"""Adding unlabelled texts to a training state: their topics become features of the calibration."""

from dataclasses import replace
from typing import cast

from bayes_nb.calibration.topics import Topics
from bayes_nb.data.encoding import Encoding
from bayes_nb.data.table import Table
from bayes_nb.data.words import Words
from bayes_nb.fit.state import TrainingState


def add_unlabelled(state: TrainingState, texts: Table) -> TrainingState:
    """Return the state of one text column, with the topics of `texts` in its encoding."""
    topics = Topics.from_texts(texts, state.settings.column_config.tokenizer, state.settings.seed)
    if topics is None:
        return state
    state = add_text_views(state, (topics,))
    if state.sample is not None:  # tokenized once here, and not for every subset that the calibration takes
        for encoding in *state.statistics.by_encoding, topics.words:
            encoding.encode(state.sample.data.table)
    return state


def add_text_views(state: TrainingState, views: tuple[Encoding, ...]) -> TrainingState:
    """Return the state of one text column, with `views` as the extra views of its encoding."""
    ((words, counts),) = state.statistics.by_encoding.items()
    words = replace(cast(Words, words), extra_views=views)
    return replace(state, statistics=replace(state.statistics, by_encoding={words: counts}))
