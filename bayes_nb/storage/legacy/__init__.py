"""The frozen scorer of model formats 1 and 2. tests/test_old_formats.py pins its outputs."""
