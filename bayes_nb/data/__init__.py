"""Conversion of user input to the arrays that the families take, and to their statistics."""
