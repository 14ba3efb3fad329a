"""Plain, frozen data: the words that every other layer speaks."""
