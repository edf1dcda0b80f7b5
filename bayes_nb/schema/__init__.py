"""The decisions about what each column and row of a table is.

1. What the caller declares is never overridden.
2. What is evident is applied and reported. Dropping or discounting data needs two independent signs.
   With one sign the data are used unchanged, and a note names the remedy.
3. What is ambiguous and changes the result raises a `ValueError` that names the remedy.

The decisions about columns are recorded in `data.column_transforms.TableTransform`, which is saved with the
model.
"""
