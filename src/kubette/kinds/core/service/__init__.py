"""What a Service needs beyond plain storage: IP families, cluster IPs and node ports."""
