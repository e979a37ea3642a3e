"""How quick curation is, how often it is right, and whether it helps a model."""
