"""What an operation needs beyond one request: retries, the cache, pages, definitions, tasks and subscriptions."""
