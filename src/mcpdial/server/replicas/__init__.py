"""What makes several processes one server: a store of records, and a relay of messages through it."""
