"""`partita tune`: from a model and a data file to a tuned model. See docs/tuning.md."""
