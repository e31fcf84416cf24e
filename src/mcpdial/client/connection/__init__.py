"""One user's connection: finding the era, staying connected, and the messages in both directions."""
