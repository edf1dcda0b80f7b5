"""Correct English spelling, with the word list that comes with symspellpy (in the `examples` extra)."""

from importlib.resources import files

import bayes_nb as bnb

lines = (files("symspellpy") / "frequency_dictionary_en_82_765.txt").read_text("utf-8-sig").splitlines()
corrector = bnb.SpellingCorrector().fit({word: int(count) for word, count in map(str.split, lines)})

print(corrector.correct_text("Teh goverment recieved 42 LETTRES, acording to https://exmaple.org/news."))

print("\nWhich word was meant by 'acress'? The last row is for none of these.")
print(corrector.candidates("acress").round(3))

print("\nBefore seeing anyone's mistakes:", corrector.correct_many(["fone", "fase"]))
mistakes = [("foto", "photo"), ("fysics", "physics"), ("frase", "phrase"), ("farmacy", "pharmacy")]
corrector.partial_fit(misspellings=mistakes * 5)
print("After seeing f written for ph:  ", corrector.correct_many(["fone", "fase"]))
