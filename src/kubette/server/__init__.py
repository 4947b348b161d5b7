"""The wire: TLS, authentication, codecs, discovery, streams and proxies."""
