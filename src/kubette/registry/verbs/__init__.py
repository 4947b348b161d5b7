"""The REST verbs. They are the same for every kind, and ask its strategy for the rest."""
