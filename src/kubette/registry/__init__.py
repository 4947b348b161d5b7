"""The API itself, without the wire: authorization, admission, validation, patching and the rules of each kind."""
