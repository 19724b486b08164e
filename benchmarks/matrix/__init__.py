"""Every task through every interface and on every engine, each beside its floor."""
