"""Models as a store holds them: cards, scoring, separation, training sets and accuracy."""
