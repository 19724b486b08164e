"""One typed form for models, with a reader, a writer and passes that rewrite it."""
