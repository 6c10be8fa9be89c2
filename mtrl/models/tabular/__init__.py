"""Learning while acting: the belief as a table over cells, which is cheap enough for every step."""
