"""HTTP connections, and the encodings of requests and answers."""
