"""Between text and tokens, from the files of a Hugging Face folder."""
