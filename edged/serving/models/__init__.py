"""From files to served models, and from one version to the next."""
