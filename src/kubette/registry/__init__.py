"""Generic REST without the wire: the request chain, the verbs, authorization and audit. It knows no kind."""
