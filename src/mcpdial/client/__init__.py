"""The client. `async_client` and `blocking` are its two interfaces, and `engine` is where a call enters."""
