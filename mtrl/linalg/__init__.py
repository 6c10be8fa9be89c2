"""Pure tensor functions. Whatever decides a rank, κ or a head runs in float64."""
