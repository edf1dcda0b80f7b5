"""Tokenization: converts strings to token counts."""

from bayes_nb.text.counting import encode_texts, fit_vocabulary, has_fixed_vocabulary
from bayes_nb.text.stemming import StemRecord
from bayes_nb.text.tokenizer import Tokenizer, list_token_types
from bayes_nb.text.vocabulary import TOKEN_TYPE_COUNT, TOKEN_TYPE_NAMES, Vocabulary

__all__ = [
    "TOKEN_TYPE_COUNT",
    "TOKEN_TYPE_NAMES",
    "StemRecord",
    "Tokenizer",
    "Vocabulary",
    "encode_texts",
    "fit_vocabulary",
    "has_fixed_vocabulary",
    "list_token_types",
]
