"""What components are built from: the HTTP client, informers, work queues, events and leader election."""
